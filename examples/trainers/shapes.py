"""What the examples share: the shapes that `feedline demo` draws, and a network to name them."""

from feedline import Client, Pipeline, ops, sources

IMAGES = Pipeline(sources.ImageFolder("feedline-demo/shapes")).map(ops.Decode())
FLOATS = ops.ToTensor(), ops.Normalize(0.5, 0.25)


def served() -> Client:
    """Every rank may call this, since putting the same spec again changes nothing."""
    client = Client()
    augment = ops.RandomResizedCrop(32, scale=(0.6, 1)), ops.RandomHorizontalFlip()
    client.put("shapes-train", IMAGES.map(*augment, *FLOATS).shuffle().batch(20))
    client.put("shapes-eval", IMAGES.map(ops.Resize([32, 32]), *FLOATS).batch(20, last="pad"))
    return client


def network():
    from torch import nn

    layers = []
    for channels in ((3, 16), (16, 32), (32, 32)):
        layers += nn.Conv2d(*channels, 3, padding=1), nn.GroupNorm(4, channels[1])
        layers += nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(32, 4))
