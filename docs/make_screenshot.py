"""Remakes images/page.png from the demo's generated shapes. It needs Playwright and Chromium."""

import io
import sys
import tempfile
import threading
from pathlib import Path

from PIL import Image

from feedline import Pipeline, ops, sources
from feedline_service.demo import _make_shapes

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.browser import chromium
from support.data import MEAN, STD
from support.servers import Server

SIZE = {"width": 1440, "height": 1015}
WATCH_SECONDS = 12


def put_pipelines(client):
    shapes = Pipeline(sources.ImageFolder("shapes")).map(ops.Decode())
    normalize = ops.Normalize(MEAN, STD)
    augment = ops.RandomHorizontalFlip(), ops.ColorJitter(0.3, 0.3, 0.3, 0.2)
    train = shapes.map(ops.RandomResizedCrop(224, scale=(0.35, 1)), *augment)
    client.put("train", train.map(normalize).shuffle().batch(32))
    client.put("val", shapes.map(ops.Resize(256), ops.CenterCrop(224), normalize).batch(32))


def train(client, done):
    with client.loader("train") as loader:
        for _ in loader.forever():
            if done.is_set():
                return


def photograph(url):
    with chromium() as browser:
        page = browser.new_page(viewport=SIZE, color_scheme="dark")
        page.goto(f"{url}/#pipeline=train&epoch=3&step=7&position=224")
        page.locator(".tile img").first.wait_for()
        page.wait_for_timeout(1000 * WATCH_SECONDS)
        return Image.open(io.BytesIO(page.screenshot()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        _make_shapes(Path(folder, "shapes"))
        with Server(roots=[folder]) as server:
            put_pipelines(server.client)
            done = threading.Event()
            trainer = threading.Thread(target=train, args=(server.client, done))
            trainer.start()
            try:
                screenshot = photograph(server.url)
            finally:
                done.set()
                trainer.join()
    file = Path(__file__).parent / "images/page.png"
    file.parent.mkdir(exist_ok=True)
    screenshot.convert("RGB").save(file, optimize=True)
