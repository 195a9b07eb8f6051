"""Composites that cannot be, and the place in the spec that each is blamed on."""

import numpy as np
import pytest

from feedline import Pipeline, SpecError, sources
from feedline.sources import Balanced, Concat, Filter, Mix, Split
from support.composed import table
from support.scans import reader_of

ROWS = table(label=[0, 1, 1], text=["a", "b", "c"], box=np.zeros((3, 2)))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (Concat([ROWS, Filter(ROWS, {"lable": 1})]), r"^sources\[1\]\.where\.lable: .*'label'\?"),
        (Split(Concat([ROWS, sources.Text("/no/such")]), "train"), r"^source\.sources\[1\]: "),
        (Concat([ROWS, table(3)]), r"^sources\[1\]: it has no field 'label'.*fields: \[number\]"),
        (Concat([ROWS], fields="txt"), r"^sources\[0\]: .* did you mean 'text'"),
        (Concat([table(x=[1]), table(x=[0.5])]), "'x' is float64, but that of .* is int64"),
        (Concat([table(x=[1]), table(x=[[1]])]), r"'x' is int64 of shape \[1\]"),
        (Mix([table(origin=[1])], [1], 1), "^origin: the data has a field 'origin' already"),
        (Mix([table(origin=[1])], [1], 1, fields="origin"), "^origin: the data has a field"),
        (Mix([ROWS, ROWS], [99, 1], 10), r"sources\[1\] would never be drawn.* raise samples"),
        (Balanced(ROWS, samples=1), "one of 2 classes would never be drawn"),
        (Balanced(table(3)), "^field: the source has no field 'label'"),
        (Balanced(ROWS, "box"), "^field: .* not one number or text"),
        (Filter(ROWS, {"label": 9}), r"^where\.label: none of the 3 samples meets this"),
        (Filter(ROWS, {"label": "cat"}), "holds numbers, not text such as 'cat'"),
        (Filter(ROWS, {"text": 1}), "put 1 in quotes"),
        (Filter(ROWS, {"text": {"min": 1}}), "use min_length"),
        (Filter(ROWS, {"label": {"min_length": 1}}), "has no length; use min$"),
        (Filter(ROWS, {"label": {"contains": 1}}), "use one_of"),
        (Filter(ROWS, {"box": 0}), r"^where\.box: the field holds several values"),
        (Split(ROWS, "train", 3), "leave none of the 3 samples for train"),
        (Split(table(x=[1, 1]), "train", together="x"), "equal values of 'x' together"),
        (Split(ROWS, "train", stratify="lbl"), "^stratify: the source has no field"),
    ],
)
def test_what_the_data_does_not_allow_is_refused_with_its_place(source, message):
    with pytest.raises(SpecError, match=message):
        reader_of(source)


TEXT = {"type": "text", "path": "a.txt"}
MIX = {"type": "mix", "sources": [TEXT, TEXT], "weights": [1, 1], "samples": 9}
SPLIT = {"type": "split", "source": TEXT, "part": "train"}
FILTER = {"type": "filter", "source": TEXT}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (MIX | {"weights": [1]}, "weights: expected one for each of the 2 sources, got 1"),
        (MIX | {"weights": [0, 0]}, "weights: at least one must be above 0"),
        (MIX | {"weights": [1, -1]}, r"weights\[1\]: should be greater"),
        (MIX | {"sources": []}, "sources: needs at least one"),
        (MIX | {"samples": 10**13}, "samples: should be less"),
        (MIX | {"probabilities": [1]}, "probabilities: unknown key; use weights"),
        (MIX | {"sources": [TEXT, SPLIT | {"part": "val"}]}, r"sources\[1\]\.part: .*validation"),
        (SPLIT | {"validation": 1.5}, "validation: expected a fraction below 1, or a number"),
        (SPLIT | {"validation": 0.6, "test": 0.4}, "leave nothing for train"),
        (SPLIT | {"part": "test"}, "give test a size"),
        (FILTER | {"where": "label > 3"}, "where: .*expressions are not taken"),
        (FILTER | {"where": {"x": {"gt": 1}}}, r"where\.x\.gt: unknown key; use above"),
        (FILTER | {"where": {"x": None}}, r"where\.x: give a value"),
        (FILTER | {"where": {"x": {"min": "a"}}}, r"where\.x\.min: expected a number"),
    ],
)
def test_a_bad_spec_is_refused_with_its_place(source, message):
    with pytest.raises(SpecError, match=rf"^source.*{message}"):
        Pipeline.from_dict({"source": source})
