import numpy as np
import pytest

from feedline import DataError, Pipeline, SpecError, ops, sources
from support.data import frozen, write
from support.scans import read_all, reader_of

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 4, 6), np.uint8)
LABELS = np.arange(5) * 1000


@pytest.mark.parametrize("form", ["folder", "npz", "compressed", "fortran and big-endian"])
def test_rows_come_back_however_they_were_saved(tmp_path, client, host, form):
    if form in ("npz", "compressed"):
        save = np.savez if form == "npz" else np.savez_compressed
        save(tmp_path / "all.npz", x=IMAGES, y=LABELS)
    else:
        np.save(tmp_path / "x.npy", IMAGES if form == "folder" else np.asfortranarray(IMAGES))
        np.save(tmp_path / "y.npy", LABELS if form == "folder" else LABELS.astype(">i8"))
    (batch,) = client.loader(host(Pipeline(sources.Arrays(tmp_path)).shuffle().batch(5)))
    assert frozen(batch) == frozen({"x": IMAGES[batch.ids], "y": LABELS[batch.ids]})


def test_fields_pick_rename_and_type_and_grey_arrays_are_images(tmp_path, client, host):
    np.savez(tmp_path / "mnist.npz", x_train=IMAGES, y_train=LABELS, x_test=IMAGES[:2])
    fields = {"image": "x_train", "label": {"key": "y_train", "dtype": "int32"}}
    pipeline = Pipeline(sources.Arrays(tmp_path / "mnist.npz", fields, limit=3))
    (batch,) = client.loader(
        host(pipeline.map(ops.RandomHorizontalFlip(1), ops.HwcToChw()).batch(9))
    )
    assert frozen(batch) == frozen(
        {"image": IMAGES[:3, None, :, ::-1], "label": LABELS[:3].astype("i4")}
    )
    with pytest.raises(SpecError, match=r"differ in length.*'x_test': 2"):
        host(Pipeline(sources.Arrays(tmp_path / "mnist.npz")))


def test_pickled_and_damaged_files_are_refused(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}, {}]))
    with pytest.raises(SpecError, match="not rows of numbers or text"):
        read_all(sources.Arrays(tmp_path / "objects.npy"))
    np.save(tmp_path / "x.npy", IMAGES)
    np.savez_compressed(tmp_path / "x.npz", x=IMAGES)
    for file in (tmp_path / "x.npy", tmp_path / "x.npz"):
        whole = file.read_bytes()
        for length in range(0, len(whole), 7):
            with pytest.raises(DataError, match=f"{file.name} is not a whole"):
                read_all(sources.Arrays(write(file, whole[:length])))


def save_all(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        if isinstance(content, dict):
            np.savez(folder / name, **content)
        else:
            np.save(folder / name, content)
    return folder


@pytest.mark.parametrize(
    "files",
    [
        {"x_9.npy": IMAGES[:2], "x_10.npy": np.asfortranarray(IMAGES[2:]), "y.npy": LABELS},
        {
            "x/0.npy": IMAGES[:2],
            "x/1.npy": IMAGES[2:],
            "y/0.npy": LABELS[:2],
            "y/1.npy": LABELS[2:],
        },
        {f"part-{n}.npz": {"x": IMAGES[n : n + 2], "y": LABELS[n : n + 2]} for n in (0, 2, 4)},
        {
            f"{k}-{n}-of-5.npy": a[n : n + 1]
            for n in range(5)
            for k, a in [("x", IMAGES), ("y", LABELS)]
        },
        {"0_x.npy": [], "1_x.npy": IMAGES[:1], "2_x.npy": IMAGES[1:], "y.npy": LABELS},
    ],
    ids=["uneven", "folders", "npz", "even", "one empty"],
)
def test_shards_are_read_end_to_end(tmp_path, client, host, files):
    pipeline = Pipeline(sources.Arrays(save_all(tmp_path, files)))
    (batch,) = client.loader(host(pipeline.shuffle().batch(5)))
    assert frozen(batch) == frozen({"x": IMAGES[batch.ids], "y": LABELS[batch.ids]})


@pytest.mark.parametrize(
    ("numbers", "fields", "rows", "notes"),
    [
        (("000", "001"), None, [{"v": "a"}, {"v": "bc"}], {"corrections"}),
        (("1", "2"), None, [{"v1": "a", "v2": "bc"}], {"warnings"}),
        (("1", "2"), ["v"], [{"v": "a"}, {"v": "bc"}], set()),
        (("000", "001"), {"p": "v000", "q": "v001"}, [{"p": "a", "q": "bc"}], set()),
    ],
)
def test_fields_tell_shards_from_columns_where_names_do_not(tmp_path, numbers, fields, rows, notes):
    save_all(tmp_path, {f"v{numbers[0]}.npy": ["a"], f"v{numbers[1]}.npy": ["bc"]})
    source = sources.Arrays(tmp_path, fields)
    assert read_all(source) == rows
    assert reader_of(source).index.summary.about.keys() == {"left_out", *notes}


@pytest.mark.parametrize(
    ("names", "columns"),
    [
        (["x_000_uint16", "x_001_uint16"], {"x_uint16": [0, 1]}),
        (["part-000-00000", "part-001-00000"], {"part-00000": [0, 1]}),
        (["p-000-000", "p-000-001", "p-001-000", "p-001-001"], {"p": [0, 1, 2, 3]}),
        (["000_v1", "000_v2", "001_v1", "001_v2"], {"v1": [0, 2], "v2": [1, 3]}),
        (["x_000_u8", "x_001_u8", "y_000_u16", "y_001_u16"], {"x_u8": [0, 1], "y_u16": [2, 3]}),
        (["v1_000", "v2_000"], {"v1_000": [0], "v2_000": [1]}),
    ],
)
def test_a_shards_number_need_not_be_the_last_in_its_name(tmp_path, names, columns):
    save_all(tmp_path, {f"{name}.npy": [number] for number, name in enumerate(names)})
    rows = read_all(sources.Arrays(tmp_path))
    assert {name: [row[name] for row in rows] for name in rows[0]} == columns


@pytest.mark.parametrize(
    ("files", "says"),
    [
        ({"x0.npy": LABELS, "x1.npy": [0.5]}, r"x1\.npy has rows of float64 \[\] and .*x0\.npy"),
        ({"train/x.npy": LABELS, "test/x.npy": LABELS}, "two files hold an array named 'x'"),
        ({f"{name}.npy": LABELS for name in ("x000", "x001", "y000", "y002")}, "a file missing"),
    ],
)
def test_unlike_files_are_not_joined(tmp_path, files, says):
    with pytest.raises(SpecError, match=says):
        reader_of(sources.Arrays(save_all(tmp_path, files)))


def test_arrays_that_are_not_picked_are_counted(tmp_path):
    save_all(tmp_path, {"x.npy": IMAGES, "y0.npy": LABELS, "more.npz": {"a": [1], "b": [2]}})
    about = reader_of(sources.Arrays(tmp_path, ["x"])).index.summary.about
    assert about["left_out"] == {"arrays that fields does not name": 3}


def test_shards_with_no_rows_are_counted(tmp_path):
    save_all(tmp_path, {"x0.npy": LABELS, "x1.npy": []})
    about = reader_of(sources.Arrays(tmp_path)).index.summary.about
    assert about["left_out"] == {"arrays that have no rows": 1}


def test_columns_keep_the_fingerprint_that_the_release_gave_them(tmp_path):
    save_all(
        tmp_path, {"x1.npy": [1, 2], "x2.npy": [1, 3], "z.npz": {"a": [1, 2], "b": ["a", "b"]}}
    )
    content = reader_of(sources.Arrays(tmp_path)).index.summary.content
    assert content == "1857960876bfd3f4a20c681d7a91c612"
