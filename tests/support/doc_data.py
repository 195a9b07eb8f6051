"""Small stand-ins for the files that the docs and examples speak of."""

from support.data import write_photos


def write_doc_data(folder):
    write_photos(folder / "imagenet/train", 20)
    write_photos(folder / "imagenet/val", 6)
    return folder
