"""Runs examples/audio on two ranks, with a small new Whisper and tones that stand for speech."""

import json
import re

import numpy as np
import pytest
import soundfile

from support.data import PROJECT
from support.tiers import library
from support.trainers import on_ranks, trainers_in

pytestmark = pytest.mark.full

transformers = library("transformers")
MARKS = [f"<|{n}|>" for n in ("endoftext", "startoftranscript", "en", "transcribe", "notimestamps")]
TOKENS = [*MARKS, *"abcdefgh"]
# Five batches of two, so that in the third step one rank has only a filler.
TEXTS = ["a", "bb", "ccc", "d", "ee", "fff", "g", "aa", "b", "cc"]
EPOCHS, STEPS, RATE = 3, 3, 8000
# For each step, it prints what the decoder reads, what it is to predict, and the loss.
WATCHED = """
import json, runpy, sys, torch
from transformers.models.whisper import modeling_whisper as whisper
shift, backward, seen = whisper.shift_tokens_right, torch.Tensor.backward, []
def watched_shift(labels, *others):
    seen[:] = shift(labels, *others), labels
    return seen[0]
def watched_backward(loss):
    print("step", json.dumps([each.tolist() for each in (*seen, loss)]))
    backward(loss)
whisper.shift_tokens_right, torch.Tensor.backward = watched_shift, watched_backward
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0])
"""


def write_model(folder):
    vocabulary = {token: number for number, token in enumerate(TOKENS)}
    tokenizer = transformers.WhisperTokenizer(vocabulary, [], extra_special_tokens=MARKS[1:])
    tokenizer.save_pretrained(folder)
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 16}
    config = transformers.WhisperConfig(
        vocab_size=len(TOKENS),
        d_model=16,
        decoder_start_token_id=1,
        begin_suppress_tokens=None,
        **{f"{name}_token_id": 0 for name in ("pad", "bos", "eos")},
        **{f"{half}_{key}": sizes[key] for half in ("encoder", "decoder") for key in sizes},
    )
    transformers.set_seed(0)
    transformers.WhisperForConditionalGeneration(config).save_pretrained(folder)


def write_manifest(path, seconds_of):
    with path.open("w") as lines:
        for number, (text, seconds) in enumerate(seconds_of.items(), 1):
            tone = np.sin(np.arange(seconds * RATE) * number / 5) / 2
            soundfile.write(path.with_name(f"{text}.flac"), tone, RATE)
            line = {"audio_filepath": f"{text}.flac", "duration": seconds, "text": text}
            print(json.dumps(line), file=lines)


def spelt(ids):
    return "".join(TOKENS[each] for each in ids if each != -100)


def test_whisper_is_fine_tuned_on_two_ranks_that_share_each_epoch(tmp_path):
    write_model(tmp_path / "new")
    write_manifest(tmp_path / "train.jsonl", {text: len(text) for text in TEXTS} | {"h": 31})
    flags = "--model=new", f"--epochs={EPOCHS}", "--max-seconds=60", "--learning-rate=0.02"
    with trainers_in(tmp_path) as start:
        example = PROJECT / "examples/audio/finetune.py"
        said = on_ranks(start, 2, "-c", WATCHED, example, "train.jsonl", *flags)

    ranks = [[json.loads(step) for step in re.findall("step (.*)", each)] for each in said]
    assert [len(steps) for steps in ranks] == [EPOCHS * STEPS] * 2
    end, begin, *prompt = MARKS
    for first in range(0, EPOCHS * STEPS, STEPS):
        learnt = [step for steps in ranks for step in steps[first : first + STEPS] if step[2]]
        targets = [spelt(row) for _, labels, _ in learnt for row in labels]
        assert sorted(targets) == sorted("".join([*prompt, text, end]) for text in TEXTS)
        for row in (row for inputs, _, _ in learnt for row in inputs):
            assert spelt(row).startswith("".join([begin, *prompt]))
    losses = [float(each) for each in re.findall(r"loss (\S+)", said[0])]
    assert losses[-1] < 0.8 * losses[0]
    assert (tmp_path / "whisper-tuned/model.safetensors").exists()
