"""Folders as Spark, Hive and dataset hubs leave them, in every format that is kept in shards."""

import pytest

from feedline import SpecError, sources
from support.data import write
from support.datasets import outcomes, write_parquet, write_tar
from support.records import tfrecord
from support.scans import reader_of

FORMATS = {
    "parquet": (sources.Parquet, lambda path, text: write_parquet(path, {"text": [text]})),
    "jsonl": (sources.Jsonl, lambda path, text: write(path, f'{{"text": "{text}"}}')),
    "csv": (sources.Csv, lambda path, text: write(path, f"text\n{text}\n")),
    "txt": (sources.Text, write),
    "tar": (sources.WebDataset, lambda path, text: write_tar(path, {"0.txt": text})),
    "tfrecord": (
        lambda path: sources.TFRecord(path, {"text": {"dtype": "text"}}),
        lambda path, text: write(path, tfrecord({"text": ("bytes", [text.encode()])})),
    ),
}
every_format = pytest.mark.parametrize("extension", FORMATS)


def shards(folder, extension, *names):
    """Each holds one sample, whose text is its name. Gives the source's class."""
    source, write_shard = FORMATS[extension]
    for name in names:
        write_shard(folder / f"{name}.{extension}", name)
    return source


def texts(source):
    return [sample["text"] for sample in outcomes(source)]


def about(source):
    return reader_of(source).index.summary.about


@every_format
def test_each_file_is_read_or_counted(tmp_path, extension):
    source = shards(tmp_path, extension, "a", "more/b")
    for name in ("_SUCCESS", "README.md", ".a.crc", "_spark_metadata/0.crc"):
        write(tmp_path / name, "?")
    assert "corrections" not in about(source(tmp_path))
    shards(tmp_path, extension, "_temporary/0/a", "more/_temporary/b")
    write(tmp_path / f"c.{extension}.tmp", "?")
    assert (
        texts(source(tmp_path)) == texts(source(f"{tmp_path}/**/*.{extension}")) == ["a", "more/b"]
    )
    found = about(source(tmp_path))
    assert 2 + sum(found["left_out"].values()) == sum(p.is_file() for p in tmp_path.rglob("*"))
    assert found["corrections"]
    assert "warnings" not in found


@every_format
def test_a_file_with_no_samples_is_counted(tmp_path, extension):
    source, empty = shards(tmp_path, extension, "a", "c"), tmp_path / f"b.{extension}"
    {"parquet": write_parquet, "tar": write_tar}.get(extension, lambda *_: empty.touch())(empty, {})
    assert texts(source(tmp_path)) == ["a", "c"]
    assert about(source(tmp_path))["left_out_examples"] == {
        "files that hold no samples": [str(empty)]
    }


@every_format
def test_a_side_folder_is_read_only_if_it_is_named(tmp_path, extension):
    source = shards(tmp_path, extension, "job/_temporary/a")
    for path in ("job/_temporary", "*/_temporary/*"):
        assert texts(source(tmp_path / path)) == ["job/_temporary/a"]
    with pytest.raises(SpecError, match=r"no files .* left out 1 files that are a writer's"):
        reader_of(source(tmp_path))


def test_only_parquet_takes_any_underscore_for_a_side_folder(tmp_path):
    for extension in ("parquet", "txt"):
        shards(tmp_path / extension, extension, "_posts/a", "_year=1/b")
    assert texts(sources.Parquet(tmp_path / "parquet")) == ["_year=1/b"]
    assert texts(sources.Text(tmp_path / "txt")) == ["_posts/a", "_year=1/b"]


def test_a_delta_table_is_warned_of(tmp_path):
    shards(tmp_path, "parquet", "a", "_delta_log/10.checkpoint", "_delta_log/20.checkpoint")
    assert texts(sources.Parquet(tmp_path)) == ["a"]
    (warning,) = about(sources.Parquet(tmp_path))["warnings"]
    assert "Delta table" in warning


@every_format
@pytest.mark.parametrize(
    "names", [("test-00000-of-00001", "train-00000-of-00001"), ("Train/0", "Val2017/0")]
)
def test_splits_are_joined_quietly_only_if_each_is_named(tmp_path, extension, names):
    source = shards(tmp_path, extension, *names)
    for path in (tmp_path, tmp_path / "**"):
        (warning,) = about(source(path))["warnings"]
        assert all(name in warning for name in names)
    assert texts(source(tmp_path)) == list(names)
    assert "warnings" not in about(source(f"{tmp_path}/{{{','.join(names)}}}*"))


@pytest.mark.parametrize(
    "splits", [("train", "unsupervised"), ("test_matched", "test_mismatched"), ("dev/a", "dev/b")]
)
def test_a_hubs_split_may_have_any_name(tmp_path, splits):
    shards(tmp_path, "parquet", *(f"{each}-0000{n}-of-00002" for each in splits for n in (0, 1)))
    (warning,) = about(sources.Parquet(tmp_path))["warnings"]
    assert ", ".join(f"{each}-00000-of-00002.parquet" for each in splits) in warning
    assert "warnings" not in about(sources.Parquet(tmp_path / f"{splits[0]}-*"))


def test_a_word_within_a_name_is_no_split(tmp_path):
    shards(tmp_path, "txt", "train/test-case", "train/0", "latest", "values", "device")
    assert "warnings" not in about(sources.Text(tmp_path))


@pytest.mark.parametrize("extension", sorted(FORMATS.keys() - {"parquet"}))
def test_partitions_that_give_no_field_are_warned_of(tmp_path, extension):
    source = shards(tmp_path, extension, "label=cat/0", "label=dog/0")
    (warning,) = about(source(tmp_path))["warnings"]
    assert "folders label= give no field" in warning
    assert "warnings" not in about(source(tmp_path / "label=cat"))
