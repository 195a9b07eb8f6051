"""What every op promises."""

import copy
import pickle

import numpy as np
import pytest

from feedline import Pipeline, ops, sources
from feedline_service.transforms.planner import plain_plan
from support.data import frozen
from support.op_examples import EXAMPLES, fresh_sample, run, with_example_files

RANDOM = (
    *("rand", "color_jitter", "compose", "crop_mirror", "decode_video", "gaussian"),
    *("crop_audio", "mix_noise", "scale_jitter", "spec_augment", "trivial"),
)
each_op = pytest.mark.parametrize("op", EXAMPLES, ids=lambda op: op._name)


@pytest.fixture(autouse=True)
def _beside_the_example_files(tmp_path, monkeypatch):
    monkeypatch.chdir(with_example_files(tmp_path))


def test_every_op_has_an_example():
    built_in = {getattr(ops, name) for name in ops.__all__} - {ops.Op, ops.Function, ops.Vocabulary}
    assert {type(op) for op in EXAMPLES} == built_in


@each_op
def test_it_is_frozen_data(op):
    pipeline = Pipeline(sources.ImageFolder("x")).map(op)
    assert Pipeline.from_dict(pipeline.to_dict()) == pipeline
    assert pickle.loads(pickle.dumps(op)) == op == copy.deepcopy(op)
    assert op._schema()["description"]
    with pytest.raises(ValueError, match="frozen"):
        op.field = "other"


@each_op
def test_it_leaves_its_input_alone_and_gives_what_it_declares(op):
    sample, outcomes = fresh_sample(), []
    for seed in range(12):
        result, fields = run([op], sample, seed)
        assert frozen(sample) == frozen(fresh_sample())
        assert frozen(run([op], sample, seed, plain_plan)[0]) == frozen(result)
        for name, field in fields.items():
            if not field.is_strings:
                assert result[name].dtype == field.dtype, name
                assert all(
                    side in (None, real)
                    for side, real in zip(field.shape, result[name].shape, strict=True)
                )
        outcomes.append(frozen(result))
    assert any(outcome != outcomes[0] for outcome in outcomes) == op._name.startswith(RANDOM)


@pytest.mark.parametrize(
    "op",
    [op for op in EXAMPLES if op not in (ops.HwcToChw(), ops.ToTensor())],
    ids=lambda op: op._name,
)
def test_it_does_not_care_how_the_image_is_laid_out(op):
    same_place = ops.Compose([])  # Keeps the op's place in the chain, and so its draws.
    (first, fields), (second, other_fields) = (
        run([before, op], fresh_sample(), 1) for before in (same_place, ops.HwcToChw())
    )
    for name, field in fields.items():
        moved = field.layout != other_fields[name].layout
        assert frozen(np.moveaxis(first[name], -1, 0) if moved else first[name]) == frozen(
            second[name]
        )
