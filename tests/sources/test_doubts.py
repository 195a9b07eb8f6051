"""Users' code that would go wrong quietly is warned of, by name."""

import warnings

import numpy as np
import pytest

import feedline
from feedline import Pipeline, ops, sources
from support.data import write
from support.servers import Server

PLUGIN = """
import numpy as np
import feedline

@feedline.op
class Jitter:
    def __init__(self):
        self.generator = np.random.default_rng(0)

    def __call__(self, x):
        return x + self.generator.random()

@feedline.op
def steady(x, rng):
    return x + rng.random() + np.random.rand()

@feedline.op(input_type="pil")
def turn(image):
    return image.rotate(90, expand=True)

@feedline.source(fields="x")
class Counting:
    calls = 0

    def __len__(self):
        return 8

    def __getitem__(self, index):
        self.calls += 1
        return float(self.calls)

@feedline.source(fields="x")
def numbers():
    return [np.full((2, 3), n, np.uint8) for n in range(8)]
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("doubts")
    with Server("--plugin", write(folder / "doubted.py", PLUGIN), roots=[folder]) as running:
        yield running


def warnings_of(server, name, source, *names):
    transforms = [{"op": each} for each in names]
    server.client.put(name, {"source": {"type": source}, "transforms": transforms})
    with server.client.loader(name) as loader, warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        for _ in range(2):
            assert len(list(loader)) == 8
    return [str(each.message).partition(" gave two results")[0] for each in told]


def test_code_that_keeps_state_is_named_once_to_each_trainer_and_in_the_log(server):
    assert warnings_of(server, "exact", "numbers", "steady") == []
    assert warnings_of(server, "op", "numbers", "steady", "jitter") == ["jitter at transforms[1]"]
    assert warnings_of(server, "source", "counting", "steady") == ["the source counting"]
    assert server.log.count("jitter at transforms[1] gave two results") == 1


def test_a_plugin_can_ask_for_pillow_images(server):
    server.client.put("turned", {"source": {"type": "numbers"}, "transforms": [{"op": "turn"}]})
    assert next(iter(server.client.loader("turned")))["x"].shape == (1, 3, 2)


def test_a_random_source_within_another_is_said_not_to_be_cached(server):
    source = {"type": "concat", "sources": [{"type": "numbers"}] * 2}
    about = server.client.put("cached", {"source": source, "cache": True})
    assert about["warnings"][0].startswith("nothing is cached, since numbers counts as random")


@pytest.mark.parametrize(
    ("before", "axes", "advice"),
    [([], (2, 0, 1), "like chw"), ([ops.HwcToChw()], (1, 2, 0), "hwc")],
)
def test_a_layout_that_a_function_changed_unannounced_is_doubted(before, axes, advice):
    chain = [*before, lambda image: image.transpose(axes), ops.RandomHorizontalFlip()]
    with pytest.warns(match=f"random_horizontal_flip.*{advice}"):
        feedline.apply(chain, np.zeros((32, 48, 4), np.uint8))
    with warnings.catch_warnings(action="error"):  # A hyperspectral patch.
        feedline.apply(chain[-1:], np.zeros((9, 9, 200), np.float32))


def test_a_state_does_not_load_silently_on_another_dataset():
    def loader_of(first):
        items = sources.Dataset([{"x": first + n, "tags": []} for n in range(4)])
        return feedline.local(Pipeline(sources.Concat([items])).batch(2), workers=1)

    with loader_of(0) as saved, loader_of(1000) as other:
        state = saved.state_dict()
        with pytest.warns(match="another first item"):
            other.load_state_dict(state)
        with warnings.catch_warnings(action="error"):
            saved.load_state_dict(state)
            del state["first_item"]  # As releases saved it.
            other.load_state_dict(state)
