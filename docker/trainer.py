"""An example trainer: fits a linear classifier, in numpy, to a pipeline of labelled images.

The model is a toy; the loop is the part to copy. FEEDLINE_URL and FEEDLINE_TOKEN name the server.
"""

import argparse

import numpy as np

from feedline import Client

GRID, LEARNING_RATE = 8, 0.05


def features(images):
    """The strength of the edges in each cell of a grid, from [batch, channel, height, width]."""
    down, across = np.gradient(images.mean(axis=1), axis=(1, 2))
    edges = np.hypot(down, across)
    for axis in (1, 2):
        starts = np.arange(GRID) * edges.shape[axis] // GRID
        edges = np.add.reduceat(edges, starts, axis=axis)
    rows = edges.reshape(len(images), -1)
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-6)


def train_step(weights, inputs, labels):
    """Updates the weights in place, and returns the summed cross-entropy."""
    scores = inputs @ weights
    chances = np.exp(scores - scores.max(axis=1, keepdims=True))
    chances /= chances.sum(axis=1, keepdims=True)
    truth = np.arange(len(labels)), labels
    loss = -np.log(chances[truth]).sum()
    chances[truth] -= 1
    weights -= LEARNING_RATE * inputs.T @ chances
    return loss


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pipeline", nargs="?", default="demo")
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()

    client, weights = Client(), None
    with client.loader(arguments.pipeline) as loader:
        for epoch in range(arguments.epochs):
            loss, seen = 0.0, 0
            for batch in loader:
                if weights is None:  # Only now is the source sure to be indexed.
                    classes = client.describe(arguments.pipeline)["classes"]
                    weights = np.zeros((GRID * GRID, max(classes.values()) + 1))
                inputs, labels = features(batch["image"]), batch["label"]
                loss += train_step(weights, inputs[batch.valid], labels[batch.valid])
                seen += batch.valid.sum()
            print(f"epoch {epoch}: {seen} images, loss {loss / seen:.3f}")


if __name__ == "__main__":
    main()
