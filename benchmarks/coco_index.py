"""Indexes a generated annotation file of COCO train's size, and shows what each worker holds."""

import io
import json
import random
import tempfile
import time
from itertools import islice
from pathlib import Path

import psutil
from PIL import Image

from feedline import Client, Pipeline, ops, sources
from harness import server

IMAGES, INSTANCES, POINTS = 118_000, 860_000, 24


def generate(folder: Path) -> None:
    rng, picture = random.Random(0), io.BytesIO()
    Image.new("RGB", (640, 480)).save(picture, "JPEG")
    (folder / "images").mkdir()
    for number in range(IMAGES):
        (folder / f"images/{number}.jpg").write_bytes(picture.getvalue())
    images = [
        {"id": n, "file_name": f"{n}.jpg", "height": 480, "width": 640} for n in range(IMAGES)
    ]
    with (folder / "instances.json").open("w") as file:
        categories = [{"id": n, "name": f"class {n}"} for n in range(80)]
        file.write(
            json.dumps({"images": images, "categories": categories})[:-1] + ', "annotations": ['
        )
        for number in range(INSTANCES):
            corner = rng.randrange(500), rng.randrange(350)
            polygon = [
                start + rng.randrange(12000) / 100 for _ in range(POINTS) for start in corner
            ]
            ids = {"id": number, "image_id": rng.randrange(IMAGES), "category_id": number % 80}
            annotation = {**ids, "bbox": [*corner, 120, 120], "segmentation": [polygon]}
            file.write("," * bool(number) + json.dumps(annotation))
        file.write("]}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, server(Path(scratch)) as url:
        generate(Path(scratch))
        client, reports, started = Client(url), set(), time.perf_counter()
        source = sources.Coco("images", "instances.json", masks=True)
        pipeline = Pipeline(source).map(ops.Decode()).shuffle()
        client.put(
            "coco", pipeline.batch(2, collate="pad", group_by="aspect"), on_progress=reports.add
        )
        megabytes = Path(scratch, "instances.json").stat().st_size >> 20
        seconds = time.perf_counter() - started
        print(f"indexed {megabytes} MB in {seconds:.0f} s, with {len(reports)} progress reports")
        print(sum(len(batch.ids) for batch in islice(client.loader("coco"), 1000)), "samples read")
        for worker in psutil.Process().children()[0].children():
            memory = worker.memory_info()
            print(f"a worker holds {(memory.rss - memory.shared) >> 20} MB of its own")
