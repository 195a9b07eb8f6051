"""Small stand-ins for the files that the docs and examples speak of."""

from support import audio_sources, chat, composed, datasets, folders, tokens, video_sources, videos
from support.annotated import write_coco
from support.data import encode, picture, write, write_photos
from support.records import ofrecord


def write_doc_data(folder):
    write_photos(folder / "imagenet/train", 20)
    write_photos(folder / "imagenet/val", 6)
    write(folder / "corpus.txt", "home is behind\nthe world ahead\n")
    image = encode(picture(300, 280))
    write(folder / "photo.jpg", image)
    write(
        folder / "ofrecord/part-0",
        ofrecord({"encoded": ("bytes", [image]), "class/label": ("int32", [7])}),
    )
    images, annotations = write_coco(folder / "coco")
    images.rename(folder / "coco/train2017")
    write(folder / "coco/annotations/instances_train2017.json", annotations.read_bytes())
    for module in (datasets, composed, folders, tokens, chat, video_sources, videos, audio_sources):
        module.write_doc_files(folder)
    return folder
