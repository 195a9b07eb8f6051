import datetime
import decimal
import itertools
import json
import random
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline import DataError, Pipeline, SpecError, ops
from feedline.sources import ImageFolder, Parquet
from feedline_service.sources.columnar import _parquet_copy as parquet_copy
from support.data import by_id, reference_data, write
from support.datasets import outcomes, write_image_parquet, write_parquet
from support.scans import read_all, reader_of
from support.tiers import examples


@pytest.mark.full
def test_hugging_faces_files_read_as_pyarrow_reads_them():
    folder = reference_data("formats/parquet")
    (path,) = folder.glob("classification*")
    assert outcomes(Parquet(path)) == [
        {"image": row["image"]["bytes"], "label": row["label"]}
        for row in pq.read_table(path).to_pylist()
    ]
    assert reader_of(Parquet(path), max_spool_bytes=1000).index.summary.about == {
        "classes": {"jpeg": 0, "other": 1},
        "left_out": {},
    }
    (path,) = folder.glob("detection*")
    assert outcomes(Parquet(path)) == [
        {"image_id": row["image_id"], "image": row["image"]["bytes"]}
        | {f"objects.{name}": value for name, value in row["objects"].items()}
        for row in pq.read_table(path).to_pylist()
    ]
    assert reader_of(Parquet(path)).index.summary.about["classes"]["toothbrush"] == 79


def test_shuffled_files_give_what_the_folder_gives(tmp_path, photos, client, host):
    files, names = sorted(photos.rglob("*.jpg")), ["class0", "class1", "class2"]
    for part, compression in enumerate(["none", "snappy", "zstd"]):
        kept = files[part * 13 : part * 13 + 13]
        columns = [file.read_bytes() for file in kept], [names.index(f.parent.name) for f in kept]
        path = tmp_path / f"{part}.parquet"
        write_image_parquet(path, *columns, names, compression=compression, row_group_size=5)

    def epoch(source):
        pipeline = Pipeline(source).map(ops.Decode(), ops.RandomResizedCrop(16))
        name = host(pipeline.shuffle().batch(8))
        return by_id(client.loader(name)), client.describe(name)["classes"]

    assert epoch(Parquet(tmp_path)) == epoch(ImageFolder(photos))


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("dictionary", [False, True])
def test_uncompressed_files_are_read_in_place(tmp_path, version, dictionary):
    files = [random.Random(number).randbytes(2000 + number) for number in range(50)]
    files[7], files[9], files[11] = files[3], b"", None
    path = write_parquet(
        tmp_path / "a.parquet",
        {"file": files},
        compression="none",
        use_dictionary=dictionary,
        data_page_version=version,
        data_page_size=5000,
        dictionary_pagesize_limit=20_000,
        write_batch_size=2,
        row_group_size=20,
    )
    assert outcomes(Parquet(path), max_spool_bytes=6000) == [
        f"{path}, row 11: 'file' is null" if file is None else {"file": file} for file in files
    ]
    path = write_parquet(path, {"file": files}, compression="zstd")
    with pytest.raises(DataError, match="--max-spool-bytes"):
        reader_of(Parquet(path), max_spool_bytes=6000)


def or_null(values):
    return st.one_of(values, values, values, st.none())


TYPES = {
    "number": (pa.int16(), st.integers(-9, 9)),
    "flag": (pa.bool_(), st.booleans()),
    "text": (pa.dictionary(pa.int32(), pa.string()), st.text("aé", max_size=3)),
    "file": (pa.large_binary(), st.binary(max_size=3)),
    "words": (pa.list_(pa.string()), st.lists(or_null(st.text("aé", max_size=2)), max_size=2)),
    "grid": (
        pa.large_list(pa.list_(pa.float32())),
        st.lists(or_null(st.lists(or_null(st.integers(0, 3).map(float)), max_size=2)), max_size=2),
    ),
}


@pytest.mark.parametrize("name", TYPES)
@examples(25)
@given(data=st.data(), group=st.integers(1, 4), batch=st.integers(1, 3))
def test_rows_are_what_was_written_or_are_named(tmp_path, monkeypatch, name, data, group, batch):
    monkeypatch.setattr(parquet_copy, "_BATCH_ROWS", batch)
    kind, values = TYPES[name]
    rows = data.draw(st.lists(or_null(values), min_size=1, max_size=6))
    path = write_parquet(tmp_path / "a.parquet", {"x": pa.array(rows, kind)}, row_group_size=group)
    found = outcomes(Parquet(path, ["x"]))
    for number, (row, outcome) in enumerate(zip(rows, found, strict=True)):
        if row is None or (name == "grid" and "null" in json.dumps(row)):
            assert outcome.startswith(f"{path}, row {number}: 'x' ")
            assert outcome.endswith("null")
        elif name == "grid" and len(set(map(len, row))) > 1:
            assert outcome == f"{path}, row {number}: the lists in 'x' differ in length"
        else:
            assert outcome == {"x": row}


def test_structs_lists_of_them_and_other_types(tmp_path):
    columns = {
        "boxes": [[{"at": [1, 2, 3, 4], "name": "cat"}], []],
        "day": [datetime.date(2020, 1, 2)] * 2,
        "price": [decimal.Decimal("1.25")] * 2,
        "tags": pa.array([[("a", 1)]] * 2, pa.map_(pa.string(), pa.int8())),
        "__index_level_0__": [5, 6],
    }
    path = write_parquet(tmp_path / "a.parquet", columns)
    rest = {"day": "2020-01-02", "price": 1.25}
    assert outcomes(Parquet(path)) == [
        {"boxes.at": [[1, 2, 3, 4]], "boxes.name": ["cat"], **rest},
        {"boxes.at": [], "boxes.name": [], **rest},
    ]
    assert "no usable value: tags;" in reader_of(Parquet(path)).index.summary.about["warnings"][0]
    typed = Parquet(path, {"at": {"key": "boxes.at", "dtype": "float32", "shape": [None, 4]}})
    assert [(each["at"].shape, each["at"].dtype) for each in read_all(typed)] == [
        ((1, 4), np.float32),
        ((0, 4), np.float32),
    ]
    with pytest.raises(SpecError, match=r"no column 'boxes'; did you mean 'boxes\.at'"):
        reader_of(Parquet(path, ["boxes"]))


def test_files_may_differ_only_where_no_value_changes(tmp_path):
    write_parquet(tmp_path / "0.parquet", {"x": pa.array([], pa.string())})
    write_parquet(tmp_path / "1.parquet", {"x": pa.array([1, 2], pa.int8())})
    write_parquet(tmp_path / "2.parquet", {"y": ["more"], "x": [3]})
    write_parquet(tmp_path / "3.parquet", {"x": [None]})
    assert list(reader_of(Parquet(tmp_path)).indexed_values("x")) == [1, 2, 3, None]
    assert list(reader_of(Parquet(tmp_path, limit=3)).indexed_values("x")) == [1, 2, 3]
    for columns in ({"x": [300]}, {"x": ["a"]}, {"x": [[1]]}, {"y": [1]}):
        write_parquet(tmp_path / "3.parquet", columns)
        with pytest.raises(DataError, match=r"3\.parquet .*1\.parquet"):
            reader_of(Parquet(tmp_path))


def test_classes_keep_their_numbers_and_must_agree(tmp_path):
    write_image_parquet(tmp_path / "0.parquet", [b"a"], [0], ["crane", "crane"])
    assert sorted(reader_of(Parquet(tmp_path)).index.summary.about["classes"].values()) == [0, 1]
    write_image_parquet(tmp_path / "1.parquet", [b"a"], [0], ["crane", "owl"])
    with pytest.raises(DataError, match="the class names differ"):
        reader_of(Parquet(tmp_path))


def test_a_cut_file_and_a_missing_extra_are_named(tmp_path, monkeypatch):
    path = write_parquet(tmp_path / "a.parquet", {"x": [1]})
    with pytest.raises(DataError, match=r"a\.parquet is not a whole Parquet file"):
        reader_of(Parquet(write(path, path.read_bytes()[:-9])))
    monkeypatch.delitem(sys.modules, parquet_copy.__name__)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(SpecError, match=r'pip install "\.\[parquet\]"'):
        reader_of(Parquet(path))


@pytest.mark.parametrize(("first", "later"), [(pa.array([1.0], "float32"), [0.1]), ([True], [7])])
def test_a_later_file_is_not_rounded_to_the_type_of_the_first(tmp_path, first, later):
    for number, values in enumerate((first, later)):
        write_parquet(tmp_path / f"{number}.parquet", {"x": values})
    with pytest.raises(DataError, match=r"another type in .*1\.parquet.*it is wider"):
        reader_of(Parquet(tmp_path))


def about(source):
    return reader_of(source).index.summary.about


def test_partition_folders_give_what_pyarrow_gives(tmp_path):
    columns = {"x": [0, 1, 2], "year": [9, 10, -1], "kind": ["a/b é", "7", "a=%20"]}
    pq.write_to_dataset(pa.table(columns), folder := tmp_path / "run=1", ["year", "kind"])
    theirs = sorted(pq.read_table(folder).select(columns).to_pylist(), key=lambda row: row["x"])
    for path in (folder, folder / "*/*/*", f"{folder}/year={{9,10,-1}}"):
        assert sorted(outcomes(Parquet(path)), key=lambda row: row["x"]) == theirs
        assert about(Parquet(path))["corrections"]
    assert about(Parquet(folder, ["x"])) == {"left_out": {}}
    typed = {"run": {"dtype": "float32"}, "year": {"dtype": "text"}}
    assert outcomes(Parquet(folder / "year=9", typed)) == [{"run": 1.0, "year": "9"}]
    with pytest.raises(DataError, match="the folder kind= of"):
        reader_of(Parquet(folder, {"kind": {"dtype": "int8"}}))


def test_a_null_partition_is_null_and_a_files_own_column_wins(tmp_path):
    pq.write_to_dataset(pa.table({"x": [0, 1], "y": [5, None]}), tmp_path / "a", ["y"])
    good, bad = outcomes(Parquet(tmp_path / "a"))
    assert (good, bad.endswith("'y' is null")) == ({"x": 0, "y": 5}, True)
    write_parquet(tmp_path / "b/y=1/0.parquet", {"y": [1.5]})
    assert outcomes(Parquet(tmp_path / "b")) == [{"y": 1.5}]
    assert "corrections" not in about(Parquet(tmp_path / "b"))


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_shard_with_only_empty_lists_fixes_no_type(tmp_path, order):
    shards = [
        {"tags": [[]], "grid": [[]], "boxes": [[]], "note": [None]},
        {"tags": [[]], "grid": [[[]]], "boxes": [[]], "note": ["a"]},
        {"tags": [["x"]], "grid": [[[1.5]]], "boxes": [[{"w": 1}]], "note": ["b"]},
    ]
    paths = [write_parquet(tmp_path / f"{number}.parquet", shards[number]) for number in order]
    theirs = pa.concat_tables(map(pq.read_table, paths), promote_options="default").to_pylist()
    assert outcomes(Parquet(paths, ["tags", "grid", "boxes.w"])) == [
        {"tags": row["tags"], "grid": row["grid"], "boxes.w": [box["w"] for box in row["boxes"]]}
        for row in theirs
    ]
    assert list(reader_of(Parquet(paths)).index.summary.fields) == [
        "tags",
        "grid",
        "boxes.w",
        "note",
    ]
    assert ("corrections" in about(Parquet(paths))) == (order[0] != 2)


def test_lists_that_are_all_empty_take_the_declared_type(tmp_path):
    path = write_parquet(tmp_path / "0.parquet", {"x": [[]]})
    (sample,) = read_all(Parquet(path, {"x": {"dtype": "float32", "shape": [None, 4]}}))
    assert (sample["x"].shape, sample["x"].dtype) == ((0, 4), np.float32)
    with pytest.raises(DataError, match="another type"):
        reader_of(Parquet([write_parquet(tmp_path / "1.parquet", {"x": [1]}), path]))


def test_a_column_that_the_first_file_lacks_is_warned_of(tmp_path):
    write_parquet(tmp_path / "0.parquet", {"x": [1]})
    write_parquet(tmp_path / "1.parquet", {"x": [2], "y": [3]})
    (warning,) = about(Parquet(tmp_path))["warnings"]
    assert f"'y' of {tmp_path}/1.parquet is left out" in warning
    assert "warnings" not in about(Parquet(tmp_path, ["x"]))


def test_labels_that_name_no_class_are_kept_and_warned_of(tmp_path):
    path = write_image_parquet(tmp_path / "a.parquet", [b""] * 5, [0, -1, 1, -1, 2], ["no", "yes"])
    assert [sample["label"] for sample in outcomes(Parquet(path))] == [0, -1, 1, -1, 2]
    (warning,) = about(Parquet(path))["warnings"]
    assert warning.startswith("3 value(s) of 'label' name no class: -1, 2.")
    assert "warnings" not in about(Parquet(path, ["image"]))


def test_a_message_may_have_no_content(tmp_path, client, host):
    contents = [["hi"], ["", None, "bye"], None, [None], ["so", "long"], [None, "a"]]
    chats = [row and [{"role": "user", "content": each} for each in row] for row in contents]
    path = write_parquet(tmp_path / "a.parquet", {"messages": chats}, row_group_size=2)
    source = Parquet(path, {"text": "messages.content"})
    assert about(source)["corrections"]
    assert "corrections" not in about(Parquet(path, ["messages.role"]))
    found = outcomes(source)
    assert found.pop(2) == f"{path}, row 2: 'messages.content' holds a null"
    assert found == [{"text": row} for row in contents if row]
    batch = next(iter(client.loader(host(Pipeline(source).batch(2)))))
    assert list(map(list, batch["text"])) == contents[:2]
