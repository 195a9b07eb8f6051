"""`feedline demo`: the whole path, from files through a real server to a `for` loop."""

import colorsys
import contextlib
import random
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import yaml
from PIL import Image, ImageDraw
from tqdm import tqdm

from feedline import Batch, Client, FeedlineError, Pipeline, UsageError, ops, sources

_MEAN, _STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
_SIDES = {"triangle": 3, "square": 4, "pentagon": 5, "circle": 64}
_IMAGES_PER_CLASS, _EPOCHS, _ON_SHEET = 128, 2, 32


def run_demo(data: Path | None, out: Path) -> None:
    if data and not data.is_dir():
        raise UsageError(f"{data} is not a folder")
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot make {out} ({error.strerror}); choose another --out") from None
    data = data or _make_shapes(out / "shapes")
    pipeline = (
        Pipeline(sources.ImageFolder(str(data)))
        .map(ops.Decode(), ops.RandomResizedCrop(224), ops.RandomHorizontalFlip())
        .map(ops.Normalize(_MEAN, _STD), ops.HwcToChw())
        .shuffle()
        .batch(_ON_SHEET)
        .on_error("skip")
    )
    spec = out / "demo.yaml"
    spec.write_text(yaml.safe_dump(pipeline.to_dict(), sort_keys=False, default_flow_style=None))

    with _server(data) as url:
        client = Client(url)
        description, info = client.put("demo", pipeline), client.info()
        print(f"Serving {description['samples']:,} images from {data}, {info['workers']} workers")
        for name, path in info["fast_paths"].items():
            if not path["enabled"]:
                print(f"Note: {name} is off. {path['advice']}")
        _stream(client, description["samples"])
        sheet = out / "contact-sheet.png"
        sheet.write_bytes(client._get("/v1/pipelines/demo/preview.png"))
    print(f"Contact sheet: {sheet}\nSpec: {spec}")
    is_here = data.resolve().is_relative_to(Path.cwd())
    roots = [] if is_here else ["--data-root=.", f"--data-root={data}"]
    serve = shlex.join(["feedline", "serve", str(spec), *roots])
    print(f"To see each op's work, open the address that this gives: {serve}")


def _stream(client: Client, samples: int) -> None:
    kept: list[Batch] = []
    count, started = 0, time.perf_counter()
    with client.loader("demo", rank=0, world_size=1) as loader:
        for epoch in range(_EPOCHS):
            with tqdm(desc=f"epoch {epoch}", total=samples, unit=" images") as bar:
                for batch in loader:
                    kept = kept or [batch]
                    count += (good := int(batch.valid.sum()))
                    bar.update(good + len(batch.skipped))
                    for bad in batch.skipped if epoch == 0 else ():
                        bar.write(f"Skipped {bad.name}: {bad.reason}")
    rate, images = count / (time.perf_counter() - started), kept[0]["image"]
    print(f"{rate:,.0f} images/s, in {images.dtype} batches of {list(images.shape)}")


@contextlib.contextmanager
def _server(data: Path) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "log").open("w") as log:
        command = [sys.executable, "-m", "feedline", "serve", "--host=127.0.0.1", "--port=0"]
        command += ["--data-root=.", f"--data-root={data}", f"--state-dir={scratch}"]
        with subprocess.Popen(command, stderr=log) as server:
            try:
                while not (url := re.search(r"http://\S+", said := Path(log.name).read_text())):
                    if server.poll() is not None:
                        raise FeedlineError(f"the server did not start:\n{said}")
                    time.sleep(0.05)
                yield url[0]
            finally:
                server.terminate()


def _make_shapes(folder: Path) -> Path:
    rng = random.Random(0)

    def colour(lightness: float) -> tuple[int, ...]:
        return tuple(
            round(255 * part) for part in colorsys.hls_to_rgb(rng.random(), lightness, 0.7)
        )

    for name, sides in _SIDES.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(_IMAGES_PER_CLASS):
            width, height = rng.randint(320, 500), rng.randint(280, 400)
            blend = Image.linear_gradient("L").resize((width, height))
            shades = (Image.new("RGB", blend.size, colour(level)) for level in (0.15, 0.3))
            image = Image.composite(next(shades), next(shades), blend)
            circle = (width * rng.uniform(0.4, 0.6), height * rng.uniform(0.4, 0.6), height * 0.25)
            ImageDraw.Draw(image).regular_polygon(circle, sides, rng.uniform(0, 360), colour(0.7))
            image.save(folder / name / f"{number:03}.jpg", quality=90)
    return folder
