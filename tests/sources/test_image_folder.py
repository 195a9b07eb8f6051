import os

import pytest

from feedline import DataError, Pipeline, SpecError, sources
from support.data import reference_data, write
from support.scans import read_all, reader_of
from support.tiers import library

TREE = [
    "Zebra/b.JPG", "Zebra/a.jpeg", "ant/10.png", "ant/2.PNG", "ant/x/deep/c.jpg", "ant/x-y/d.webp",
    "ant/x/e.Tiff", "ant/z.bmp", "été/ü.jpg",
]  # fmt: skip
JUNK = [
    ".DS_Store", "ant/._2.PNG", "ant/Thumbs.db", "ant/notes.txt", ".ipynb_checkpoints/a.jpg",
    "__MACOSX/ant/a.jpg", "ant/.cache/a.jpg", "README.md",
]  # fmt: skip


def make(folder, names):
    """Each file holds its own name."""
    for name in names:
        write(folder / name, os.fsencode(name))
    return folder


@pytest.fixture
def listed(client, host):
    def read(folder, **options):
        name = host(Pipeline(sources.ImageFolder(folder, **options)).batch(1000))
        return next(iter(client.loader(name))), client.describe(name)

    return read


@pytest.mark.full
@pytest.mark.parametrize("data", ["made", "imagenet"])
def test_order_and_labels_agree_with_torchvision(tmp_path, listed, data):
    datasets = library("torchvision.datasets")
    folder = make(tmp_path, TREE) if data == "made" else reference_data("imagenet")
    theirs = datasets.ImageFolder(folder, loader=lambda path: open(path, "rb").read())  # noqa: SIM115
    batch, description = listed(folder)
    assert list(zip(batch["image"], batch["label"], strict=True)) == list(theirs)
    assert description["classes"] == theirs.class_to_idx


def test_junk_is_ignored(tmp_path, listed):
    batch, description = listed(make(tmp_path, TREE + JUNK))
    assert sorted(name.decode() for name in batch["image"]) == sorted(TREE)
    assert description["classes"] == {"Zebra": 0, "ant": 1, "été": 2}


def test_a_flat_folder_has_no_labels(tmp_path, listed):
    batch, description = listed(make(tmp_path, ["b.jpg", "a.PNG", "Thumbs.db", "docs/x.txt"]))
    assert batch == {"image": [b"a.PNG", b"b.jpg"]}
    assert "classes" not in description


def test_an_empty_class_keeps_its_label_and_a_stray_image_is_reported(tmp_path, listed):
    batch, description = listed(make(tmp_path, ["a/1.jpg", "b/notes.txt", "c/2.jpg", "cover.jpg"]))
    assert batch["label"].tolist() == [0, 2]
    assert "cover.jpg" in description["warnings"][0]


def test_class_indexing_picks_folders_and_labels(tmp_path, listed):
    batch, _ = listed(make(tmp_path, TREE), class_indexing={"été": -1, "Zebra": 333})
    assert batch["label"].tolist() == [333, 333, -1]
    assert len(listed(tmp_path, class_indexing={})[0].ids) == len(TREE)
    with pytest.raises(SpecError, match="did you mean 'Zebra'"):
        listed(tmp_path, class_indexing={"zebra": 0})


def test_class_indexing_may_name_a_class_that_has_no_folder(tmp_path, listed):
    classes = {"cat": 0, "dog": 1, "été": 2}
    make(tmp_path, ["cat/1.jpg", "e\u0301te\u0301/2.jpg"])  # As macOS may spell it.
    batch, description = listed(tmp_path, class_indexing=classes)
    assert (batch["label"].tolist(), description["classes"]) == ([0, 2], classes)
    assert not description.get("warnings")
    (warning,) = listed(make(tmp_path, ["dogs/3.jpg"]), class_indexing=classes)[1]["warnings"]
    assert "such as 'dog', and leaves out 1 folder(s), such as 'dogs'" in warning
    with pytest.raises(SpecError, match="did you mean 'Dog'"):
        listed(make(tmp_path, ["Dog/4.jpg"]), class_indexing=classes)


@pytest.mark.parametrize(
    ("names", "options"),
    [
        ([*TREE, *JUNK, "cover.jpg"], {}),
        ([*TREE, *JUNK, "cover.jpg"], {"class_indexing": {"ant": 0, "Zebra": 1}}),
        (["a.jpg", "b.png", "c.txt", "docs/d.txt", "docs/e.txt", ".hidden"], {}),
    ],
)
def test_every_file_is_accounted_for(tmp_path, names, options):
    """Each folder that is left out whole holds one file, and so counts as that."""
    source = sources.ImageFolder(make(tmp_path, names), **options)
    left_out = reader_of(source).index.summary.about["left_out"]
    assert len(read_all(source)) + sum(left_out.values()) == len(names)


@pytest.mark.parametrize(("limit", "labels"), [(3, [0, 0, 1]), (99, [0, 0, 1, 1, 1, 1, 1, 1, 2])])
def test_limit_keeps_the_first_samples(tmp_path, listed, limit, labels):
    assert listed(make(tmp_path, TREE), limit=limit)[0]["label"].tolist() == labels


def test_names_that_are_not_utf_8_are_served(tmp_path, listed):
    batch, description = listed(make(tmp_path, [os.fsdecode(b"caf\xe9/\xff.jpg")]))
    assert (batch["image"], description["classes"]) == ([b"caf\xe9/\xff.jpg"], {"caf\\xe9": 0})


@pytest.mark.parametrize(
    ("names", "path", "says"),
    [
        (["train/a.jpg"], "trian", "does not exist.*did you mean 'train'"),
        (["train/a/notes.txt"], "train", "holds no images"),
        (["a.jpg"], "a.jpg", "Not a directory"),
        (["a.jpg", "b.jpg", "thumbs/a.jpg"], ".", "neither flat nor class folders"),
    ],
)
def test_an_unusable_folder_names_the_cause(tmp_path, listed, names, path, says):
    with pytest.raises(SpecError, match=says):
        listed(make(tmp_path, names) / path)


def test_links_are_followed_within_the_roots_and_loops_once(tmp_path, listed):
    make(tmp_path, ["store/1.jpg", "set/a/2.jpg"])
    (tmp_path / "set/b").symlink_to(tmp_path / "store")
    (tmp_path / "set/a/again").symlink_to(tmp_path / "set")
    assert listed(tmp_path / "set")[0]["image"] == [b"set/a/2.jpg", b"store/1.jpg"]


class TestOutsideTheRoots:
    @pytest.fixture
    def outside(self, server):
        return make(server.folder / "private", ["x/1.jpg"])

    def test_a_path_is_refused_with_the_root_to_add(self, outside, roots, listed):
        for path in (outside, os.path.relpath(outside, roots[0])):
            with pytest.raises(SpecError, match=f"outside the data roots.*--data-root {outside}"):
                listed(path)

    @pytest.mark.parametrize(("link", "target"), [("b", "x"), ("a/2.jpg", "x/1.jpg")])
    def test_a_link_is_refused(self, outside, tmp_path, listed, link, target):
        (make(tmp_path, ["a/1.jpg"]) / link).symlink_to(outside / target)
        with pytest.raises(SpecError, match=f"--data-root {outside}/x"):
            listed(tmp_path)

    def test_a_link_made_after_indexing_is_refused(self, outside, tmp_path, client, host):
        name = host(Pipeline(sources.ImageFolder(make(tmp_path, ["a/1.jpg"]))))
        (tmp_path / "a").rename(tmp_path / "was-a")
        (tmp_path / "a").symlink_to(outside / "x")
        with pytest.raises(DataError, match="not a plain file under the data roots"):
            list(client.loader(name))
