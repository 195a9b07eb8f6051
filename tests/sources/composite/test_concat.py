"""How a `concat` joins its members' fields and classes."""

import json

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from feedline import DataError, SpecError, sources
from feedline.sources import Concat, Filter
from support.annotated import write_voc
from support.composed import field_of, table
from support.data import write_numbered
from support.scans import read_all, reader_of


def classed(folder, *names):
    for name in names:
        write_numbered(folder / name, 1)
    return sources.ImageFolder(folder)


def test_members_types_are_widened_and_their_fields_picked():
    first = table(x=np.ones((1, 2), np.uint8), extra=[1.5])
    second = table(x=np.full((1, 3), -300, np.int16))
    source = Concat([first, second], fields="x")
    field = reader_of(source).index.summary.fields["x"]
    assert (field.dtype, field.shape) == ("int16", (None,))
    found = [(list(each), each["x"].dtype, each["x"].tolist()) for each in read_all(source)]
    assert found == [(["x"], "int16", [1, 1]), (["x"], "int16", [-300] * 3)]


def test_class_lists_that_disagree_are_matched_as_told(tmp_path):
    both = [classed(tmp_path / "one", "cat", "dog"), classed(tmp_path / "two", "bird", "cat")]
    with pytest.raises(
        SpecError, match=r"sources\[1\]: its class 'bird' .* that is 'cat'.*by_name"
    ):
        reader_of(Concat(both))
    by_name = Concat(both, classes="by_name")
    assert reader_of(by_name).index.summary.about["classes"] == {"cat": 0, "dog": 1, "bird": 2}
    assert field_of(by_name, "label") == [0, 1, 2, 0]
    assert field_of(Filter(by_name, {"label": ["cat", "bird"]}), "label") == [0, 2, 0]
    assert field_of(Concat(both, classes="by_number"), "label") == [0, 1, 0, 1]
    assert len(read_all(Concat(both, fields=["image"]))) == 4
    more = Concat([both[0], classed(tmp_path / "three", "cat", "dog", "eel")])
    assert reader_of(more).index.summary.about["classes"] == {"cat": 0, "dog": 1, "eel": 2}


def test_classes_count_under_another_field_name_too(tmp_path):
    both = []
    for names in (["cat", "dog"], ["dog", "cat"]):
        info = {"info": {"features": {"kind": {"_type": "ClassLabel", "names": names}}}}
        rows = pa.table({"kind": [0, 1]}, metadata={"huggingface": json.dumps(info)})
        parquet.write_table(rows, file := tmp_path / f"{names[0]}.parquet")
        both.append(sources.Parquet(file, fields=["kind"]))
    assert field_of(Filter(both[1], {"kind": "cat"}), "kind") == [1]
    with pytest.raises(SpecError, match="its class 'dog' has the label 0"):
        reader_of(Concat(both))
    with pytest.raises(SpecError, match="needs a field named label"):
        reader_of(Concat(both, classes="by_name"))


def test_instances_are_relabelled_but_not_masks(tmp_path):
    write_voc(tmp_path / "a", "x", [("mug", 1, 1, 9, 9)])
    write_voc(tmp_path / "b", "y", [("mug", 1, 1, 9, 9), ("jug", 2, 2, 9, 9)])
    plain, masked = ([sources.Voc(tmp_path / n, masks=m) for n in "ab"] for m in (False, True))
    assert field_of(Concat(plain, classes="by_name"), "labels") == [[1], [1, 2]]
    with pytest.raises(SpecError, match="cannot relabel masks"):
        reader_of(Concat(masked, classes="by_name"))


def test_the_spool_limit_counts_all_members():
    assert len(reader_of(Concat([table(100), table(100)]), max_spool_bytes=1600)) == 200
    with pytest.raises(DataError, match="max-spool-bytes"):
        reader_of(Concat([table(100), Concat([table(50), table(51)])]), max_spool_bytes=1600)
