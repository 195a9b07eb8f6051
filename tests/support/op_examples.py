"""An example of every op, and a sample that each can work on."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from feedline import ops, sources
from feedline_service.fields.field import Field
from feedline_service.fields.kinds.arrays import ARRAY
from feedline_service.fields.kinds.strings import BYTES, TEXT
from feedline_service.fields.sound import Sound
from feedline_service.media.images.masks import Masks
from feedline_service.transforms.planner import make_plan
from support.chains import run_sample
from support.chat import write_model
from support.data import MEAN, STD, encode, picture, write
from support.recordings import encoded, voice
from support.scenes import FIELDS, painted
from support.videos import write_video

EXAMPLES = [
    ops.Cast("float16"),
    ops.CenterCrop([50, 130]),
    ops.Chat("tokenizer.json", field="talk"),
    ops.ColorJitter(0.4, 0.4, 0.4, 0.1),
    ops.Compose([ops.Resize(40), ops.RandomCrop(30)]),
    ops.Constant("pair", [1, 2]),
    ops.ConvertBoxes("cxcywh", normalized=True),
    ops.CropAudio(0.1),
    ops.CropMirrorNormalize(60, mirror=0.5, mean=MEAN, std=STD),
    ops.Decode(field="file"),
    ops.DecodeAudio(8000, field="recording", rate_field="rate"),
    ops.DecodeVideo(3, stride=2, indices_field="numbers"),
    ops.Fbank(use_energy=True),
    ops.GaussianBlur(5),
    ops.Grayscale(),
    ops.HwcToChw(),
    ops.ImageInfo(),
    ops.LogMel("whisper"),
    ops.Lookup(["a b"]),
    ops.MixNoise(sources.AudioFolder("noise")),
    ops.MultiHot(100, field="labels"),
    ops.Normalize(MEAN, STD),
    ops.Pad(3, padding_mode="reflect"),
    ops.PadEnd([6, None], field="boxes"),
    ops.RandAugment(),
    ops.RandomAffine(30, shear=5),
    ops.RandomApply([ops.Resize(40)]),
    ops.RandomChoice([ops.CenterCrop(20), ops.Cast("uint8", field="masks")]),
    ops.RandomCrop(64),
    ops.RandomErasing(),
    ops.RandomGain(),
    ops.RandomGrayscale(0.5),
    ops.RandomHorizontalFlip(),
    ops.RandomIoUCrop(),
    ops.RandomLighting(),
    ops.RandomPerspective(1),
    ops.RandomResizedCrop(32),
    ops.RandomRotation(45, expand=True),
    ops.RandomShortestSize([40, 60]),
    ops.RandomSolarize(128),
    ops.RandomSpeed(),
    ops.RandomVerticalFlip(),
    ops.Rename({"image": "x"}),
    ops.Resize(45),
    ops.ScaleJitter(64),
    ops.Select(["masks", "text"]),
    ops.SpecAugment(field="features", time_axis=0),
    ops.Split(),
    ops.ToCthw(field="clip"),
    ops.ToNv12(),
    ops.Tokenize("tokenizer.json", max_length=8, pad_token="<pad>", mask_field="kept"),
    ops.ToTensor(),
    ops.TrivialAugmentWide(),
    ops.Views({"a": [ops.Decode()], "b": [ops.Decode("gray")]}, field="file"),
]
SAMPLE_FIELDS = FIELDS | {
    **dict.fromkeys(("file", "video", "recording"), Field(BYTES)),
    **dict.fromkeys(("text", "talk"), Field(TEXT)),
    "clip": Field(ARRAY, "uint8", (2, 9, 9, 3)),
    "audio": Field(ARRAY, "float32", (2000,), sound=Sound(16_000)),
    "features": Field(ARRAY, "float32", (20, 12)),
}


def with_example_files(folder):
    """The examples name their files relative to it."""
    write(folder / "noise/a.wav", encoded(voice(3000, seed=1)))
    return write_model(folder)


def fresh_sample():
    texts = {
        "text": "a b",
        "talk": '[{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]',
    }
    media = {
        "file": encode(picture(9, 9)),
        "video": _video(),
        "clip": np.stack([picture(9, 9)] * 2),
        "recording": _recording(),
        "audio": voice(2000)[0],
        "features": np.arange(240, dtype=np.float32).reshape(20, 12),
    }
    return painted() | {"image": picture(90, 120)} | media | texts


@cache
def _video():
    with tempfile.TemporaryDirectory() as folder:
        return write_video(Path(folder, "a.mp4"), size=(16, 16)).read_bytes()


@cache
def _recording():
    return encoded(voice(2000))


def run(chain, sample, seed, planner=make_plan):
    sample = sample | {"masks": Masks.of(sample["masks"])}
    return run_sample(chain, sample, SAMPLE_FIELDS, seed, planner)
