"""The same images and recipe, shuffled, from a folder and from each format that holds images."""

import argparse
import csv
import io
import struct
import tarfile
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from feedline import Client, Pipeline, ops, sources
from feedline_service.sources.records.features import EXAMPLE
from feedline_service.sources.records.record_framing import _masked_crc
from harness import compare, image_set, pin_cores, rate_of, server

SHARDS = 8
TARGET = 0.85
Labelled = list[tuple[Path, int]]


def write_tar(path: Path, samples: Labelled) -> None:
    with tarfile.open(path, "w") as shard:
        for file, label in samples:
            for name, data in ((file.name, file.read_bytes()), (f"{file.stem}.cls", b"%d" % label)):
                member = tarfile.TarInfo(name)
                member.size = len(data)
                shard.addfile(member, io.BytesIO(data))


def write_parquet(path: Path, samples: Labelled, compression: str) -> None:
    rows = [
        {"image": {"bytes": file.read_bytes(), "path": file.name}, "label": label}
        for file, label in samples
    ]
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=100, compression=compression)


def write_csv(path: Path, samples: Labelled) -> None:
    with path.open("w", newline="") as table:
        csv.writer(table).writerows([("path", "label"), *samples])


def write_records(path: Path, samples: Labelled) -> None:
    with path.open("wb") as shard:
        for file, label in samples:
            example = EXAMPLE._message()
            example.features.feature["image"].bytes.value.append(file.read_bytes())
            example.features.feature["label"].int64.value.append(label)
            data = example.SerializeToString()
            length = struct.pack("<Q", len(data))
            shard.write(length + _masked_crc(length) + data + _masked_crc(data))


FORMATS = {
    "WebDataset": (write_tar, sources.WebDataset),
    "Parquet, uncompressed": (partial(write_parquet, compression="none"), sources.Parquet),
    "Parquet, Snappy": (partial(write_parquet, compression="snappy"), sources.Parquet),
    "CSV": (write_csv, sources.Csv),
    "TFRecord": (
        write_records,
        partial(sources.TFRecord, fields={"image": "image", "label": {"shape": []}}),
    ),
}


def all_sources(images: Path) -> dict[str, sources.Source]:
    classes = sorted(images.iterdir())
    samples = [(file, n) for n, folder in enumerate(classes) for file in sorted(folder.iterdir())]
    made = {"Folder": sources.ImageFolder(images)}
    for number, (name, (write, source)) in enumerate(FORMATS.items()):
        shards = [images.parent / f"format-{number}-{shard}" for shard in range(SHARDS)]
        for shard, path in enumerate(shards):
            write(path, samples[shard::SHARDS])
        made[name] = source(shards)
    return made


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of real JPEGs")
    parser.add_argument("--images", type=int, default=2048)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    pin_cores()
    with image_set(arguments.data, arguments.images) as images, server(images.parent) as url:
        client, contenders = Client(url), {}
        for number, (name, source) in enumerate(all_sources(images).items()):
            recipe = Pipeline(source).map(ops.Decode(), ops.RandomResizedCrop(224), ops.ToTensor())
            client.put(f"format-{number}", recipe.shuffle().batch(64))
            loader = client.loader(f"format-{number}")
            epoch = partial(lambda loader: sum(len(batch.ids) for batch in loader), loader)
            contenders[name] = partial(rate_of, epoch)
        rates = compare(contenders, arguments.rounds)
    print(f"\n| | Share of the folder's rate (target: {TARGET}) |\n|---|---|")
    for name in FORMATS:
        print(f"| {name} | {rates[name] / rates['Folder']:.2f} |")
