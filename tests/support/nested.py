"""A dataset whose items nest in every way, as a plugin."""

import numpy as np

import feedline


def crops(number):
    """From none to three, of which the second item's two have one shape."""
    sides = [[2, 3], [4, 4], [], [1, 5, 2]][number % 4]
    return [np.full((side, side, 3), number, np.uint8) for side in sides]


def item(number):
    return {
        "number": number,
        "target": {
            "boxes": np.full((number % 3 + 1, 4), number, np.float32),
            "labels": list(range(number % 3)),
            "about": {"name": f"é {number}", "a/b": b"\xff"},
        },
        "pair": (np.full(2, number, np.int16), f"text {number}"),
        "crops": crops(number),
        "turns": [{"role": "user", "size": (number, 1.5)}, {"file": b"\0"}, "end"][
            : number % 3 + 1
        ],
    }


class Items:
    def __len__(self):
        return 7

    def __getitem__(self, number):
        return item(number)


@feedline.source(deterministic=True)
def nested_items():
    return Items()


@feedline.source
def nested_stream():
    return map(item, range(7))


NULLS = [
    {"x": {"name": None, "size": None, "boxes": None, "more": None, "pair": (None, ["a", None])}},
    {"x": {"name": "b", "size": 2, "boxes": np.ones((1, 4)), "more": {"n": 1}, "pair": (None, [])}},
    {
        "x": {
            "name": "c",
            "size": 3,
            "boxes": np.ones((2, 4)),
            "more": {"n": 2},
            "pair": (b"", ["b"]),
        }
    },
    {"x": {"name": "d", "size": None, "boxes": None, "more": {"n": None}, "pair": (None, [None])}},
]


@feedline.source(deterministic=True)
def with_nulls():
    return NULLS


@feedline.source
def with_nulls_streamed():
    return iter(NULLS)


@feedline.op(inputs="crops", deterministic=True)
def brighten(crops):
    for crop in crops:
        crop += 100
    return crops


@feedline.op(inputs="image", outputs=["image", "facts"])
def survey(image):
    return image, {"sides": tuple(image.shape[:2]), "halves": [image[::2], image[:, ::2]]}
