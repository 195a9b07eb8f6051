"""TFRecord and OFRecord files."""

import gzip
import json
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline import DataError, Pipeline, SpecError, ops, sources
from feedline_service.core.failures import BadSampleError
from support.data import frozen, reference_data, valid_ids, write
from support.datasets import outcomes
from support.records import EXAMPLE_KINDS, ONEFLOW_KINDS, ofrecord, tfrecord
from support.scans import read_all, reader_of
from support.tiers import examples

VALUES = {
    "bytes": st.binary(max_size=200),
    "float32": st.floats(width=32, allow_nan=False),
    "float64": st.floats(allow_nan=False),
    "int32": st.integers(-(2**31), 2**31 - 1),
    "int64": st.integers(-(2**63), 2**63 - 1),
}
FORMATS = {
    "tfrecord": (sources.TFRecord, tfrecord, EXAMPLE_KINDS),
    "ofrecord": (sources.OFRecord, ofrecord, ONEFLOW_KINDS),
}


def numbered(frame, numbers):
    return b"".join(frame({"n": ("int64", [number])}) for number in numbers)


def test_the_suites_writer_gives_tensorflows_and_oneflows_own_bytes():
    theirs = "1000000000000000 95fbfe18 0a0e0a0c0a016112071a050a0301ac02 1db60f1b"
    assert tfrecord({"a": ("int64", [1, 300])}) == bytes.fromhex(theirs)
    assert ofrecord({"a": ("int32", [1, 300])})[8:] == bytes.fromhex("0a0c0a0161120722050a0301ac02")


@pytest.mark.parametrize("format", FORMATS)
@examples(60)
@given(data=st.data())
def test_any_records_are_read_back_packed_or_not(tmp_path, format, data):
    source, frame, kinds = FORMATS[format]
    keys = st.text("ab/é ", min_size=1, max_size=4)
    schema = data.draw(st.dictionaries(keys, st.sampled_from(list(kinds)), min_size=1, max_size=4))
    record = st.fixed_dictionaries(
        {key: st.lists(VALUES[kind], max_size=4) for key, kind in schema.items()}
    )
    records = data.draw(st.lists(record, min_size=1, max_size=5))
    file = b"".join(
        frame(
            {key: (schema[key], each[key]) for key in data.draw(st.permutations(list(schema)))},
            data.draw(st.booleans()),
        )
        for each in records
    )
    if format == "tfrecord":
        file = data.draw(st.sampled_from([bytes, gzip.compress, zlib.compress]))(file)
    read = read_all(
        source(write(tmp_path / "file", file), {key: {"shape": [None]} for key in schema})
    )
    assert frozen(read) == frozen(
        [
            {
                key: each[key] if kind == "bytes" else np.array(each[key], kind)
                for key, kind in schema.items()
            }
            for each in records
        ]
    )


@pytest.mark.parametrize("format", FORMATS)
def test_a_file_cut_anywhere_but_between_records_names_the_offset(tmp_path, format):
    source, frame, _ = FORMATS[format]
    whole, size = numbered(frame, [1, 2, 3]), len(numbered(frame, [1]))
    for length in range(1, len(whole)):
        file = write(tmp_path / "cut", whole[:length])
        if length % size:
            with pytest.raises(
                DataError, match=f"cut is damaged at offset {length // size * size}:"
            ):
                reader_of(source(file))
        else:
            assert len(reader_of(source(file))) == length // size


def test_every_flipped_byte_of_a_tfrecord_is_caught(tmp_path):
    whole = numbered(tfrecord, [1, 2])
    for place in range(len(whole)):
        file = write(
            tmp_path / "file", whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :]
        )
        with pytest.raises((DataError, BadSampleError), match="CRC"):
            read_all(sources.TFRecord(file))


def test_a_damaged_record_is_a_bad_sample_named_by_file_and_offset(tmp_path, client, host):
    whole, size = bytearray(numbered(tfrecord, range(3))), len(numbered(tfrecord, [0]))
    whole[size + 15] ^= 1
    pipeline = Pipeline(sources.TFRecord(write(tmp_path / "a.tfrecord", bytes(whole)))).batch(3)
    with pytest.raises(DataError, match=f"a.tfrecord, the record at offset {size} .*CRC"):
        list(client.loader(host(pipeline)))
    assert valid_ids(client.loader(host(pipeline.on_error("skip")))) == [0, 2]


def test_compression_is_told_by_content(tmp_path):
    for length in (0x8B1F, 0x9C78):  # A plain file that begins as gzip or zlib does.
        file = next(
            f
            for n in range(20, 40)
            if len(f := tfrecord({"x": ("bytes", [bytes(length - n)])})) == length + 16
        )
        assert len(read_all(sources.TFRecord(write(tmp_path / "plain.gz", file)))) == 1
    members = gzip.compress(numbered(tfrecord, [1])) + gzip.compress(numbered(tfrecord, [2]))
    assert len(read_all(sources.TFRecord(write(tmp_path / "two", members)))) == 2
    with pytest.raises(DataError, match=r"short is damaged.*ends early"):
        reader_of(sources.TFRecord(write(tmp_path / "short", members[:-9])))


@pytest.mark.parametrize(
    ("limit", "says"), [("max_record_bytes", "record of"), ("max_spool_bytes", "copy")]
)
def test_limits_are_enforced(tmp_path, limit, says):
    file = write(tmp_path / "file", gzip.compress(tfrecord({"x": ("bytes", [bytes(5000)])})))
    with pytest.raises(DataError, match=f"{says}.*limit of 1,000"):
        reader_of(sources.TFRecord(file), **{limit: 1000})


def test_uneven_parts_go_in_numeric_order_and_shuffle_record_by_record(tmp_path, client, host):
    for part, numbers in {0: range(1), 2: range(1, 190), 3: (), 10: range(190, 200)}.items():
        write(tmp_path / f"part-{part}", numbered(ofrecord, numbers))
    write(tmp_path / "_SUCCESS", "done")
    write(tmp_path / "README.md", "notes")
    fields = {"number": {"key": "n", "dtype": "int16", "shape": []}}
    for path in (tmp_path, tmp_path / "part-*"):
        (batch,) = client.loader(
            host(Pipeline(sources.OFRecord(path, fields)).shuffle().batch(200))
        )
        assert frozen(batch["number"]) == frozen(batch.ids.astype("int16"))
        assert sorted(batch.ids) == list(range(200))
        assert 50 < np.abs(np.diff(batch.ids)).mean() < 85  # A fair shuffle gives 67.
    assert len(read_all(sources.OFRecord(tmp_path, limit=5))) == 5


@pytest.mark.parametrize(
    ("fields", "error", "says"),
    [
        ({"x": "lable"}, SpecError, "no feature 'lable'; did you mean 'label'"),
        ({"label": {"shape": [3]}}, BadSampleError, r"shape is \[2\], which does not fit \[3\]"),
        ({"label": {"dtype": "uint8"}}, BadSampleError, "from 1 to 300, do not fit uint8"),
        ({"label": {"dtype": "text"}}, BadSampleError, "holds numbers, not text"),
    ],
)
def test_fields_that_do_not_fit_are_explained(tmp_path, fields, error, says):
    file = write(tmp_path / "file", tfrecord({"label": ("int64", [1, 300])}))
    with pytest.raises(error, match=says):
        read_all(sources.TFRecord(file, fields))


def test_a_schema_file_types_and_caps(tmp_path):
    file = write(
        tmp_path / "file", tfrecord({"a": ("int64", [1, 2, 3, 4]), "s": ("bytes", [b"hi"])}) * 3
    )
    columns = [
        {"name": "a", "type": "int8", "rank": 2, "shape": [-1, 2]},
        {"name": "s", "type": "string", "rank": 0},
    ]
    schema = write(tmp_path / "schema.json", json.dumps({"numRows": 2, "columns": columns}))
    expected = {"a": np.array([[1, 2], [3, 4]], np.int8), "s": "hi"}
    assert frozen(read_all(sources.TFRecord(file, schema_file=schema))) == frozen([expected] * 2)
    schema.write_text(json.dumps({"columns": {"a": {"type": "int8", "rank": 1, "shap": [4]}}}))
    with pytest.raises(SpecError, match=r"schema\.json.*did you mean 'shape'"):
        reader_of(sources.TFRecord(file, schema_file=schema))


def about(source):
    return reader_of(source).index.summary.about


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("lacking", [[1], [1500], range(1100)], ids=["early", "late", "at first"])
def test_a_list_that_a_record_lacks_is_empty(tmp_path, format, lacking):
    source, frame, _ = FORMATS[format]
    plain, full = {"n": ("int64", [0])}, {"at": ("float32", [1, 2]), "tags": ("bytes", [b"a"])}
    frames = {True: frame(plain), False: frame(plain | full)}
    file = write(tmp_path / "file", b"".join(frames[n in lacking] for n in range(1501)))
    fields = {"at": {"shape": [None, 2]}, "tags": {"dtype": "text", "shape": [None]}}
    empty = {"at": np.zeros((0, 2), "f4"), "tags": []}
    assert frozen(read_all(source(file, fields))) == frozen(
        [
            empty if n in lacking else {"at": np.float32([[1, 2]]), "tags": ["a"]}
            for n in range(1501)
        ]
    )
    assert about(source(file, fields))["corrections"]
    assert "corrections" not in about(source(write(file, frames[False] * 3), fields))


def test_unasked_only_a_feature_whose_length_varies_may_be_absent(tmp_path):
    label = {"label": ("int64", [7])}
    records = [label | {"ids": ("int64", [1, 2])}, label, label | {"rare": ("int64", [1])}]
    records += [{"ids": ("int64", [3])}]
    source = sources.TFRecord(write(tmp_path / "file", b"".join(map(tfrecord, records))))
    *good, bad = outcomes(source)
    assert good == [{"ids": ids, "label": [7]} for ids in ([1, 2], [], [])]
    assert "no feature 'label'" in bad
    assert "no usable value: rare;" in about(source)["warnings"][0]


def test_later_records_are_heeded(tmp_path):
    first = tfrecord({"ids": (None, [])}) * 100
    last = tfrecord({"ids": ("int64", [5]), "late": ("bytes", [b"x"])})
    source = sources.TFRecord(write(tmp_path / "file", first + last))
    assert frozen(read_all(source)[99:]) == frozen([{"ids": np.int64(ids)} for ids in ([], [5])])
    assert "records lack them: late;" in about(source)["warnings"][0]


def test_a_sequence_examples_lists_are_fields(tmp_path):
    def record(steps):
        lists = {
            "at": ("float32", [[n, 1] for n in range(steps)]),
            "frames": ("bytes", [[b"ab"]] * steps),
            "n": ("int64", [[9]] * steps),
            "ragged": ("int64", [[n] * n for n in range(steps)]),
        }
        return tfrecord({"n": ("int64", [steps])}, lists=lists)

    file = write(tmp_path / "file", record(0) + record(1) + record(3))
    assert outcomes(sources.TFRecord(file)) == [
        {"at": [[n, 1] for n in range(steps)], "frames": [b"ab"] * steps}
        | {"n": [steps], "feature_lists.n": [[9]] * steps}
        for steps in (0, 1, 3)
    ]
    found = about(sources.TFRecord(file))
    assert "'feature_lists.ragged' differ in length" in found["warnings"][0]
    assert found["corrections"]
    assert about(sources.TFRecord(file, ["n"])) == {"left_out": {}}
    fields = {"ragged": {"shape": [None]}, "frames": {"dtype": "uint8", "shape": [None, 2]}}
    assert outcomes(sources.TFRecord(file, fields)) == [
        {"ragged": ragged, "frames": [[97, 98]] * steps}
        for steps, ragged in ((0, []), (1, []), (3, [1, 2, 2]))
    ]


@pytest.mark.full
class TestOtherSystemsFiles:
    @pytest.fixture
    def served(self, client, host):
        def read(source, *chain):
            pipeline = Pipeline(source).map(*chain).batch(100, collate="list")
            return [sample for batch in client.loader(host(pipeline)) for sample in batch.unbatch()]

        return read

    @pytest.mark.parametrize("suffix", ["", ".gz", ".zlib"])
    def test_tensorflows(self, served, suffix):
        samples = served(
            sources.TFRecord(reference_data(f"goldens/tfrecord/images.tfrecord{suffix}"))
        )
        assert [sample["label"].tolist() for sample in samples] == [
            [5],
            [0],
            [999],
            [128],
            [300],
            [-1],
        ]
        for number, sample in enumerate(samples):
            assert (
                sample["image"]
                == reference_data(f"goldens/images/{sample['filename'].decode()}").read_bytes()
            )
            assert frozen(sample["ragged"]) == frozen(np.arange(4 * number, dtype="f4") / 4)

    def test_mindspores_images_with_their_schema(self, served):
        folder = reference_data("upstream/mindspore/test_tf_file_3_images")
        samples = served(
            sources.TFRecord(folder, schema_file=folder / "datasetSchema.json"), ops.Decode()
        )
        assert [frozen(s["label"]) for s in samples] == [frozen(np.uint64([n])) for n in (1, 2, 3)]
        assert samples[0]["image"].shape == (2268, 4032, 3)

    @pytest.mark.parametrize(
        ("schema", "rows", "scalar", "binary"),
        [
            ("", 12, (1,), (1,)),
            ("5Rows", 5, (1,), (1,)),
            ("NoRow", 12, (1,), (1,)),
            ("Rank0", 12, (), ()),
            ("PadBytes10", 12, (1,), (1, 10)),
        ],
    )
    def test_mindspores_schemas(self, served, schema, rows, scalar, binary):
        folder = reference_data("upstream/mindspore/testTFTestAllTypes")
        samples = served(
            sources.TFRecord(
                folder / "test.data", schema_file=folder / f"datasetSchema{schema}.json"
            )
        )
        assert len(samples) == rows
        shapes = [samples[0][name].shape for name in ("col_sint16", "col_binary", "col_3d")]
        assert (shapes, samples[0]["col_sint16"].dtype) == ([scalar, binary, (2, 2, 2)], np.int16)

    def test_mindspores_compressed_and_invalid_files(self, served):
        folder = reference_data("upstream/mindspore/tf_file_dataset")
        plain, *others = (
            frozen(served(sources.TFRecord(folder / f"*.data{end}")))
            for end in ("", ".gz", ".zlib")
        )
        assert (len(plain), others) == (50, [plain, plain])
        with pytest.raises(
            DataError, match=r"invalidFile\.txt is damaged at offset 0.*really a TFRecord"
        ):
            served(sources.TFRecord(folder.parent / "testTFTestAllTypes/invalidFile.txt"))
