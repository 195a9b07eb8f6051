"""What each composite makes of its members, against plain Python."""

import json
import operator
import shutil
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from pyarrow import parquet

from feedline import DataError, Pipeline, SpecError, sources
from feedline.sources import Balanced, Concat, Filter, Mix, Split
from feedline_service.core.rng import Rng
from feedline_service.order.interleaving import Interleaving
from feedline_service.storage.roots import Roots
from support import plugin
from support.annotated import write_coco, write_voc
from support.composed import PARTS
from support.data import write, write_numbered
from support.records import tfrecord
from support.scans import read_all, reader_of
from support.tiers import examples


def table(count=0, first=0, **columns):
    count = count or len(next(iter(columns.values())))
    return sources.Arrays({"number": first + np.arange(count), **columns})


def field_of(source, name="number"):
    return [np.asarray(sample[name]).tolist() for sample in read_all(source)]


def epoch_of(source, name="number", epoch=0):
    reader = reader_of(source)
    ids = np.arange(reader.epoch_length)
    if reader.quotas:
        ids, _ = Interleaving(reader.quotas, shuffle=True).at(ids, 0, epoch)
    return [reader.read(each, Rng(0, 0, 0, 0))[name].tolist() for each in ids.tolist()]


def classed(folder, *names):
    for name in names:
        write_numbered(folder / name, 1)
    return sources.ImageFolder(folder)


MEANINGS = {
    "one_of": lambda value, choices: value in choices,
    "none_of": lambda value, choices: value not in choices,
    "min": operator.ge,
    "max": operator.le,
    "above": operator.gt,
    "below": operator.lt,
}
SMALL = st.integers(0, 6)
CONDITIONS = st.one_of(
    st.tuples(st.sampled_from(["one_of", "none_of"]), st.lists(SMALL, max_size=4)),
    st.tuples(st.sampled_from(["min", "max", "above", "below"]), SMALL | st.floats(0, 6)),
)
LIMITS = st.none() | st.integers(1, 2000)


@st.composite
def nested(draw, depth=3):
    """A source, and the rows that it should hold."""
    limit, kind = draw(LIMITS), draw(st.sampled_from(["rows", "concat", "filter"])) if depth else ""
    if kind == "concat":
        members = draw(st.lists(nested(depth - 1), min_size=1, max_size=3))
        rows = [row for _, each in members for row in each]
        return Concat([source for source, _ in members], limit=limit), rows[:limit]
    if kind == "filter":
        source, rows = draw(nested(depth - 1))
        where = draw(
            st.dictionaries(st.sampled_from("ab"), st.lists(CONDITIONS, min_size=1), min_size=1)
        )
        where = {name: dict(pairs[:2]) for name, pairs in where.items()}
        rows = [
            row
            for row in rows
            if all(MEANINGS[key](row[n], given) for n in where for key, given in where[n].items())
        ]
        assume(rows)
        return Filter(source, where, limit=limit), rows[:limit]
    count = draw(st.sampled_from([1, 9, 40, 1100]))
    a, b = np.random.default_rng(draw(SMALL)).integers(0, 7, (2, count))
    rows = [{"a": int(one), "b": int(other)} for one, other in zip(a, b, strict=True)]
    return sources.Arrays({"a": a, "b": b}, limit=limit), rows[:limit]


@examples(40)
@given(nested())
def test_concats_filters_and_limits_nest(case):
    source, rows = case
    assert [{k: v.item() for k, v in sample.items()} for sample in read_all(source)] == rows


@examples(30)
@given(st.integers(20, 300), st.sampled_from([0.1, 0.25, 3]), st.sampled_from([0.2, 5]), SMALL)
def test_the_parts_of_a_split_are_disjoint_complete_and_of_the_size_asked(
    count, validation, test, seed
):
    parts = [field_of(Split(table(count), part, validation, test, seed)) for part in PARTS]
    assert sorted(each for part in parts for each in part) == list(range(count))
    assert all(part == sorted(part) for part in parts)
    for part, size in zip(parts[1:], (validation, test), strict=True):
        assert abs(len(part) - (size if size >= 1 else size * count)) <= 0.5


def test_a_split_follows_its_seed_alone_and_stays_as_released():
    held_out = [field_of(Split(table(100), "test", test=5, seed=seed)) for seed in range(200)]
    assert held_out[0] == [13, 20, 21, 33, 95]
    assert field_of(Split(table(100), "test", validation=0.5, test=5)) == held_out[0]
    times = Counter(number for part in held_out for number in part)
    assert (len(times), max(times.values()) < 25) == (100, True)


def test_a_stratified_split_has_each_class_in_proportion():
    labels = np.random.default_rng(0).permutation([0] * 160 + [1] * 30 + [2] * 10)
    for seed in range(5):
        found = [
            Counter(field_of(Split(table(label=labels), part, 0.2, 0.1, seed, "label"), "label"))
            for part in PARTS
        ]
        assert found == [{0: 16 * n, 1: 3 * n, 2: n} for n in (7, 2, 1)]


@pytest.mark.parametrize("seed", range(4))
def test_a_split_keeps_together_what_it_is_told_to(seed):
    patients = [f"p{each}" for each in np.random.default_rng(seed).integers(0, 40, 200)]
    parts = [
        field_of(Split(table(who=patients), part, 0.2, 0.001, seed, together="who"), "who")
        for part in PARTS
    ]
    assert sorted(each for part in parts for each in part) == sorted(patients)
    assert sum(len(set(part)) for part in parts) == len(set(patients))
    assert (abs(len(parts[1]) - 40) <= 6, len(set(parts[2]))) == (True, 1)


@examples(25)
@given(st.lists(st.integers(1, 30), min_size=1, max_size=12), st.sampled_from([0, 0.5, 1]))
def test_classes_come_by_their_weights_and_their_samples_evenly(sizes, power):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)) * 7, sizes))
    times = Counter(epoch_of(Balanced(table(label=labels), samples=400, power=power)))
    assert times.total() == 400
    for label, size in enumerate(sizes):
        own = [times[number] for number in np.flatnonzero(labels == label * 7)]
        assert abs(sum(own) - 400 * size**power / sum(each**power for each in sizes)) < 1
        assert max(own) - min(own) <= 1


def test_by_default_an_epoch_is_just_long_enough_for_the_classes_to_be_equal():
    source = table(label=[0] * 8 + [1, 2])
    assert Counter(epoch_of(Balanced(source), "label")) == {0: 4, 1: 4, 2: 4}
    assert sorted(epoch_of(Balanced(source, power=1))) == list(range(10))


def test_weights_multiply_through_nesting():
    a, b, c = (table(10, first, label=np.arange(10) // 8) for first in (0, 100, 200))
    inner = Mix([a, b], [3, 1], 80)

    def quotas(source):
        return Counter(number // 100 for number in epoch_of(source, epoch=3))

    assert quotas(Mix([inner, c], [4, 1], 50)) == {0: 30, 1: 10, 2: 10}
    assert quotas(Mix([inner, c], [0, 1], 50)) == {2: 50}
    assert quotas(Concat([inner, c])) == {0: 60, 1: 20, 2: 10}
    assert quotas(Filter(inner, {"label": 1})) == {0: 12, 1: 4}
    assert quotas(Filter(inner, {"origin": 1})) == {1: 20}
    assert quotas(Mix([a, b], [3, 1], 80, limit=8)) == {0: 6, 1: 2}
    assert quotas(Balanced(inner)) == {0: 60, 1: 20}
    assert Counter(epoch_of(Balanced(inner), "label")) == {0: 40, 1: 40}
    assert Counter(epoch_of(Mix([Balanced(a), c], [4, 1], 50), "label")) == {0: 28, 1: 22}
    train, held_out = (set(epoch_of(Split(inner, part, 0.3))) for part in PARTS[:2])
    assert (len(train), len(held_out), train & held_out) == (14, 6, set())


def test_an_inner_origin_gives_way_unless_it_has_a_name_of_its_own():
    pair = [table(1), table(1)]
    assert field_of(Mix([Mix(pair, [1, 1], 2), table(1)], [2, 1], 3), "origin") == [0, 0, 1]
    inner = Mix(pair, [1, 1], 2, origin="inner")
    assert field_of(Mix([inner, inner], [1, 1], 4), "inner") == [0, 1, 0, 1]
    assert list(read_all(Mix(pair, [1, 1], 2, origin=None))[0]) == ["number"]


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


def test_no_image_is_read_for_what_the_index_knows(photos, tmp_path, monkeypatch):
    coco, read = sources.Coco(*write_coco(tmp_path, 9)), Roots.read

    def read_no_image(roots, path, *arguments):
        assert not path.endswith((".jpg", ".png"))
        return read(roots, path, *arguments)

    monkeypatch.setattr(Roots, "read", read_no_image)
    folder = Split(Concat([sources.ImageFolder(photos)] * 2), "train", stratify="label")
    reader_of(Balanced(Filter(folder, {"label": {"none_of": "class1"}})))
    where = {
        "labels": {"contains": "thing 2"},
        "boxes": {"max_length": 2},
        "image_id": {"min": 103},
        "original_size": {"contains": 90},
    }
    reader = reader_of(Filter(Split(Concat([coco], limit=8), "train", 0), where))
    assert [reader.name(n) for n in range(len(reader))] == [str(tmp_path / "images/6.png")]


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"lang": "en"}, [0, 2]),
        ({"lang": {"none_of": ["en", "de"]}}, [3]),
        ({"text": {"contains": ["é", "zz"]}}, [1]),
        ({"text": {"min_length": 2, "max_length": 3}}, [1, 2]),
        ({"tags": {"contains": "x"}}, [0, 3]),
        ({"tags": {"max_length": 0}}, [2]),
        ({"safe": False}, [1]),
        ({"score": 0.1}, [0]),
        ({"score": {"min": 0.7}, "lang": {"en", "de"}}, [1, 2]),
    ],
)
def test_conditions_on_text_lists_and_floats(tmp_path, where, expected):
    names = ["number", "lang", "text", "tags", "safe", "score"]
    rows = [
        (0, "en", "a", ["x"], True, 0.1),
        (1, "de", "éé", ["xx"], False, 0.7),
        (2, "en", "abc", [], True, 0.9),
        (3, "fr", "abcd", ["y", "x"], True, 0.8),
    ]
    lines = "\n".join(json.dumps(dict(zip(names, row, strict=True))) for row in rows)
    fields = {name: name for name in names} | {"score": {"dtype": "float32"}}
    source = sources.Jsonl(write(tmp_path / "rows.jsonl", lines), fields=fields)
    assert field_of(Filter(source, where)) == expected


def test_a_records_single_label_is_one_value(tmp_path):
    records = b"".join(tfrecord({"label": ("int64", [label])}) for label in [0, 0, 0, 5])
    source = sources.TFRecord(write(tmp_path / "a.tfrecord", records))
    assert field_of(Filter(source, {"label": 5}), "label") == [[5]]
    assert sorted(epoch_of(Balanced(source), "label")) == [[0], [0], [5], [5]]


def test_what_cannot_be_read_follows_on_error_but_stays_in_a_split(tmp_path):
    text = sources.Text(write(tmp_path / "a.txt", b"one\n\xff\ntwo\ntwo\n"))
    for source in (Filter(text, {"text": {"min_length": 1}}), Balanced(text, "text")):
        with pytest.raises(DataError, match=r"a\.txt, line 2.*on_error: skip"):
            reader_of(source)
        assert [each["text"] for each in read_all(source, skips=True)] == ["one", "two", "two"]
        (warning,) = reader_of(source, skips=True).index.summary.about["warnings"]
        assert "left out 1 sample(s)" in warning
        assert "a.txt, line 2: it is not UTF-8" in warning
    parts = [reader_of(Split(text, part, 1, together="text")) for part in PARTS[:2]]
    assert sum(map(len, parts)) == 4


def test_where_the_members_lie_is_no_part_of_the_content(photos, tmp_path):
    contents = {
        reader_of(Balanced(Split(sources.ImageFolder(folder), "train"))).index.summary.content
        for folder in (photos, shutil.copytree(photos, tmp_path / "elsewhere"))
    }
    assert len(contents) == 1


def test_stamps_are_the_members_own(photos):
    folder = sources.ImageFolder(photos)
    members = [folder, plugin.Squares(2)]
    reader = reader_of(Filter(Concat(members[:1] * 2), {"label": 2}))
    assert reader.stamp(len(reader) - 1) == reader_of(folder).stamp(36) is not None
    assert reader_of(Concat(members, fields="label")).stamp(37) is None


def test_reads_go_to_threads_for_a_remote_member_unless_users_code_would(photos, monkeypatch):
    folder = sources.ImageFolder(photos)
    assert not reader_of(Concat([folder])).is_remote
    monkeypatch.setattr(type(reader_of(folder)), "is_remote", True, raising=False)
    local = table(label=[1])
    assert reader_of(Balanced(Concat([folder, local], fields="label"))).is_remote
    assert not reader_of(Concat([folder, Concat([plugin.Squares()])], fields="label")).is_remote


def test_the_spool_limit_counts_all_members():
    assert len(reader_of(Concat([table(100), table(100)]), max_spool_bytes=1600)) == 200
    with pytest.raises(DataError, match="max-spool-bytes"):
        reader_of(Concat([table(100), Concat([table(50), table(51)])]), max_spool_bytes=1600)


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


def test_train_and_test_alone_hold_every_sample():
    train, test = (field_of(Split(table(100), part, test=0.2)) for part in ("train", "test"))
    assert len(test) == 20
    assert sorted(train + test) == list(range(100))
