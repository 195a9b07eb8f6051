"""The same images and recipe, from TFRecord files and from a folder."""

import argparse
import struct
from functools import partial
from pathlib import Path

from feedline import Client, Pipeline, ops, sources
from feedline_service.sources.features import EXAMPLE
from feedline_service.sources.record_framing import _masked_crc
from harness import compare, image_set, pin_cores, rate_of, server

SHARDS = 8


def write_records(images: Path, folder: Path) -> None:
    folder.mkdir()
    for number, file in enumerate(sorted(images.rglob("*.jpg"))):
        example = EXAMPLE._message()
        example.features.feature["image"].bytes.value.append(file.read_bytes())
        example.features.feature["label"].int64.value.append(number)
        data = example.SerializeToString()
        length = struct.pack("<Q", len(data))
        with (folder / f"train-{number % SHARDS}.tfrecord").open("ab") as shard:
            shard.write(length + _masked_crc(length) + data + _masked_crc(data))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of real JPEGs")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    pin_cores()
    with image_set(arguments.data, 2048) as images, server(images.parent) as url:
        write_records(images, images.parent / "records")
        client, contenders = Client(url), {}
        for name, source in {
            "TFRecord": sources.TFRecord("records", {"image": "image", "label": {"shape": []}}),
            "Folder": sources.ImageFolder(images),
        }.items():
            recipe = Pipeline(source).map(ops.Decode(), ops.RandomResizedCrop(224), ops.ToTensor())
            client.put(name, recipe.shuffle().batch(64))
            epoch = partial(lambda loader: sum(len(b.ids) for b in loader), client.loader(name))
            contenders[name] = partial(rate_of, epoch)
        compare(contenders, arguments.rounds)
