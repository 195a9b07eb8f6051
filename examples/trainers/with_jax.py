"""With `last: pad` every batch has one shape, so the step is compiled once.

python examples/trainers/with_jax.py
"""

import jax
import jax.numpy as jnp
from shapes import FLOATS, IMAGES

from feedline import Client, ops

client = Client()
client.put(
    "shapes-fixed", IMAGES.map(ops.Resize([16, 16]), *FLOATS).shuffle().batch(20, last="pad")
)
loader = client.loader(
    "shapes-fixed", rank=jax.process_index(), world_size=jax.process_count(), id_fields=True
)
mesh = jax.sharding.Mesh(jax.devices(), "batch")
by_rows = jax.NamedSharding(mesh, jax.sharding.PartitionSpec("batch"))


def loss_of(weights, batch):
    scores = jax.nn.log_softmax(batch["image"].reshape(len(batch["image"]), -1) @ weights)
    losses = -(scores * jax.nn.one_hot(batch["label"], 4)).sum(1)
    return jnp.average(losses, weights=batch["valid"])  # Fillers count for nothing.


@jax.jit
def step(weights, batch):
    print("compiling")
    loss, gradient = jax.value_and_grad(loss_of)(weights, batch)
    return weights - 0.002 * gradient, loss


weights = jnp.zeros((3 * 16 * 16, 4), device=jax.NamedSharding(mesh, jax.sharding.PartitionSpec()))
for epoch in range(2):
    seen = 0
    for batch in loader:
        # A plain dict, since JAX does not look inside a subclass.
        arrays = jax.make_array_from_process_local_data(by_rows, dict(batch))
        weights, loss = step(weights, arrays)
        seen += arrays["valid"].sum()
    print(f"epoch {epoch}: {seen} samples, loss {loss:.3f}")
