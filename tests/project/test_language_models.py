"""Runs the examples under examples/language_models."""

import json
import re
import signal

import pytest

from support import tokens
from support.chat import conversations, write_conversations
from support.data import PROJECT
from support.servers import Server
from support.tiers import hub_model, library
from support.trainers import on_ranks, output_of, trainers_in

pytestmark = pytest.mark.full

library("transformers")
EXAMPLES = PROJECT / "examples/language_models"
# It prints what each step is given, and dies where it would begin the step `last`.
WATCHED = """
import itertools, json, os, runpy, sys, feedline.torch, torch.distributed as dist
script, spec, last = sys.argv[1:]
steps, plain, sys.argv = itertools.count(1), feedline.torch.padding_free, [script, spec]
def watched(batch):
    if next(steps) == int(last):
        dist.barrier()
        os.kill(os.getpid(), 9)
    print("rows", json.dumps([batch["origin"].tolist(), batch.ids.tolist()]), flush=True)
    return plain(batch)
feedline.torch.padding_free = watched
runpy.run_path(script)
"""


def test_pretraining_is_killed_and_goes_on_with_other_ranks_and_a_new_mix(tmp_path):
    tokens.write_doc_files(tmp_path)
    rows = {"web": [], "books": [], "code": []}
    with (
        Server(roots=[tmp_path]) as server,
        trainers_in(tmp_path, FEEDLINE_URL=server.url) as start,
    ):
        # The first run saves after its sixth step, and so loses its seventh.
        for spec, ranks, last, kept in [("mix", 2, 8, 6), ("later-mix", 3, 0, 6)]:
            arguments = EXAMPLES / "pretrain.py", EXAMPLES / f"{spec}.yaml", str(last)
            said = on_ranks(
                start, ranks, "-c", WATCHED, *arguments, status=last and -signal.SIGKILL
            )
            members = server.client.describe(spec)["mix"]["members"]
            for line in (line for each in said for line in re.findall("rows (.*]])", each)[:kept]):
                for origin, sample_id in zip(*json.loads(line), strict=True):
                    first = sum(member["samples"] for member in members[:origin])
                    rows[members[origin]["name"]].append(sample_id - first)
    for member in members:
        taken = rows[member["name"]]
        assert 0 < len(set(taken)) == min(len(taken), member["samples"])
    assert sum(map(len, rows.values())) == 6 * 2 * 4 + 6 * 3 * 4
    assert said[0].endswith(f"{ {name: len(rows[name]) for name in ('code', 'books', 'web')} }\n")
    losses = [float(each) for each in re.findall(r"loss (\S+),", said[0])]
    assert losses[1] < losses[0] < 10.5  # An untrained model has 10.8.


def test_fine_tuning_with_the_trainer_learns(tmp_path):
    hub_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    write_conversations(tmp_path / "talks.jsonl", conversations(4, longest=5))
    with trainers_in(tmp_path, HF_HUB_DISABLE_TELEMETRY="1") as start:
        said = output_of(start(EXAMPLES / "finetune.py", "talks.jsonl"))
    first, second = map(float, re.findall(r"'loss': '?([\d.]+)", said))
    assert second < 0.9 * first
