"""The same few files, held by each source that can hold videos."""

import gzip
import json

from feedline import sources
from support.data import write
from support.datasets import write_parquet, write_tar
from support.records import tfrecord
from support.videos import write_video

FILE = {"video": {"dtype": "file"}}
FOLDER = sources.VideoFolder("classes")
IN_PLACE = {
    "video_folder": FOLDER,
    "metadata": sources.VideoFolder("described", metadata=True),
    "webdataset": sources.WebDataset("shard.tar", {"video": "mp4", "text": "txt"}),
    "paired": sources.Paired("described", {"video": "*.mp4"}),
    "csv": sources.Csv("table.csv", FILE),
    "jsonl": sources.Jsonl("table.jsonl", FILE),
    "parquet of paths": sources.Parquet("paths.parquet", FILE),
    "parquet": sources.Parquet("plain.parquet"),
    "parquet from Hugging Face": sources.Parquet("hub.parquet"),
    "nested": sources.Filter(
        sources.Concat([sources.Split(FOLDER, "train", 0)], origin="from", name_field="name"),
        {"from": 0},
    ),
}
SPOOLED = {
    "tgz": sources.WebDataset("shard.tgz", {"video": "mp4"}),
    "compressed parquet": sources.Parquet("zstd.parquet"),
}
AS_BYTES = {
    "gzip members": sources.WebDataset("packed.tar", {"video": "mp4"}),
    "gzip files": sources.Paired("packed", {"video": "*.mp4.gz"}),
    "tfrecord": sources.TFRecord("part.tfrecord", fields={"video": {"shape": []}}),
}
HOLDERS = IN_PLACE | SPOOLED | AS_BYTES


def write_holders(top, files):
    """Each of `HOLDERS`, with `top` as its data root, then gives these files in order."""
    names = [f"{number}.mp4" for number in range(len(files))]
    paths = [f"described/{name}" for name in names]
    for number, (name, file) in enumerate(zip(names, files, strict=True)):
        write(top / f"classes/class{number}/{name}", file)
        write(top / f"described/{name}", file)
        write(top / f"packed/{name}.gz", gzip.compress(file, 1))
    write(top / "described/metadata.csv", "\n".join(["file_name", *names]))
    write(top / "table.csv", "\n".join(["video", *paths]))
    write(top / "table.jsonl", "\n".join(json.dumps({"video": path}) for path in paths))
    members = dict(zip(names, files, strict=True))
    for shard in ("shard.tar", "shard.tgz"):
        write_tar(top / shard, members | {name.replace("mp4", "txt"): name for name in names})
    write_tar(top / "packed.tar", {f"{n}.gz": gzip.compress(f, 1) for n, f in members.items()})
    write_parquet(top / "paths.parquet", {"video": paths})
    write_parquet(top / "plain.parquet", {"video": files}, compression="none")
    write_parquet(top / "zstd.parquet", {"video": files}, compression="zstd")
    structs = [{"bytes": file, "path": name} for name, file in members.items()]
    features = {"video": {"_type": "Video"}}
    write_parquet(top / "hub.parquet", {"video": structs}, features, compression="none")
    write(top / "part.tfrecord", b"".join(tfrecord({"video": ("bytes", [f])}) for f in files))
    return top


def write_doc_files(folder):
    for number, name in enumerate(["algebra/0.mp4", "algebra/1.mp4", "botany/0.mp4"]):
        write_video(folder / "lectures" / name, 20, (32, 32), rate=2, seed=number)
    rows = ["file,from,to,label", "algebra/0.mp4,0.5,3,writing", "algebra/0.mp4,6,9.5,pointing"]
    write(folder / "lectures/gestures.csv", "\n".join(rows))
