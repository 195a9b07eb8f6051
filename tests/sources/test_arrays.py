import numpy as np
import pytest

from feedline import DataError, Pipeline, SpecError, ops, sources
from support.data import frozen, write
from support.scans import read_all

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
