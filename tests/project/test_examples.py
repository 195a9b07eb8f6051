import subprocess
import sys

import numpy as np
import pytest

from support.annotated import colour_of
from support.data import PROJECT, encode, write
from support.doc_data import write_doc_data
from support.servers import Server
from support.tiers import library


@pytest.mark.full
def test_the_nv12_example_finds_a_bright_spot(server, tmp_path, monkeypatch):
    image = np.zeros((416, 500, 3), np.uint8)
    image[30, 142] = 255
    write(tmp_path / "spot.png", encode(image, "PNG"))
    monkeypatch.setenv("FEEDLINE_URL", server.url)
    said = subprocess.check_output(
        [sys.executable, PROJECT / "examples/nv12_detector.py", tmp_path], text=True
    )
    assert said == "image 0: brightest at x=100, y=30\n"


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    root, folder = write_doc_data(tmp_path_factory.mktemp("examples")), PROJECT / "examples"
    with Server(folder, f"--plugin={folder / 'anchor_targets.py'}", roots=[root]) as server:
        yield server.client


@pytest.mark.full
@pytest.mark.parametrize(
    "spec", sorted(PROJECT.glob("examples/*.yaml")), ids=lambda spec: spec.stem
)
def test_each_spec_streams_what_it_describes(examples, spec):
    fields = examples.describe(spec.stem)["fields"]
    for sample in next(iter(examples.loader(spec.stem))).unbatch():
        assert {name: value.dtype for name, value in sample.items()} == {
            name: field["dtype"] for name, field in fields.items()
        }


@pytest.mark.full
def test_detectrons_recipe(examples):
    mean = np.float32([102.9801, 115.9465, 122.7717])
    for batch in examples.loader("detectron"):
        assert not np.remainder(batch["image"].shape[2:], 32).any()
        assert batch["masks"].shape[2:] == batch["image"].shape[2:]
        for padded, sample in zip(batch["image"], batch.unbatch(), strict=True):
            height, width, scale = sample["im_info"]
            assert min(height, width) in (640, 672, 704, 736, 768, 800)
            np.testing.assert_allclose(sample["original_size"] * scale, [height, width], atol=0.5)
            assert not padded[:, int(height) :].any()
            assert not padded[:, :, int(width) :].any()
            y, x = np.nonzero(sample["masks"][0])
            np.testing.assert_allclose(
                sample["boxes"][0], [x.min(), y.min(), x.max(), y.max()], atol=0.51
            )
            blue, _, red = padded[:, int(y.mean()), int(x.mean())] + mean
            assert (round(blue), round(red)) == (255, colour_of(1))


@pytest.mark.full
def test_the_anchor_plugins_targets_lead_back_to_the_boxes(examples):
    spec = examples.describe("detectron")["spec"]
    spec["transforms"][3:] = [{"op": "anchor_targets"}]
    spec["batch"]["pad_value"] = {"anchor_labels": -1}
    examples.put("anchors", spec)
    batch = next(iter(examples.loader("anchors")))
    assert (batch["anchor_labels"] >= 0).sum(axis=(1, 2, 3)).tolist() == [256, 256]
    sample = batch.unbatch()[0]
    size, y, x = np.argwhere(sample["anchor_labels"] == 1)[0]
    deltas, side = sample["anchor_deltas"][size, y, x], 64 << size
    centre, half = (np.array([x, y]) + 0.5) * 16 + deltas[:2] * side, np.exp(deltas[2:]) * side / 2
    assert np.abs(sample["boxes"] - [*centre - half, *centre + half]).max(axis=1).min() < 0.01


@pytest.mark.full
def test_torchvisions_mask_rcnn_trains_on_its_example(examples):
    detection = library("torchvision.models.detection")
    import torch

    backbone = torch.nn.Conv2d(3, 4, 32, 32)
    backbone.out_channels = 4
    anchors = detection.rpn.AnchorGenerator()
    model = detection.MaskRCNN(
        backbone, 4, rpn_anchor_generator=anchors, box_batch_size_per_image=8
    )
    samples = next(iter(examples.loader("mask-rcnn"))).unbatch()
    targets = [{name: torch.as_tensor(value) for name, value in each.items()} for each in samples]
    losses = model([target["image"] for target in targets], targets)
    assert torch.isfinite(sum(losses.values()))
    assert losses["loss_mask"] > 0
