"""From raw conversations to the end of a first packed epoch, against TRL's SFTTrainer.

Both learn only the answers, pack whole conversations by best fit, and give padding-free batches.
Neither is timed while it imports its libraries or loads a model. It needs trl.
"""

import argparse
import json
import os
import random
import sys
import tempfile
import time
from pathlib import Path

from harness import CORES, compare, in_own_process, pin_cores

MODEL, LENGTH, BATCH = "HuggingFaceTB/SmolLM2-135M-Instruct", 4096, 4
# TRL needs markers to find the answers. Feedline is given the model's own template, which has none.
MARKED = (
    "{% if messages[0].role != 'system' %}<|im_start|>system\nYou are a helpful AI assistant named "
    "SmolLM, trained by Hugging Face<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.role == 'assistant' %}"
    "{% generation %}{{ m.content }}<|im_end|>{% endgeneration %}"
    "{% else %}{{ m.content }}<|im_end|>{% endif %}{{ '\\n' }}{% endfor %}"
)


def write_conversations(file: Path, alpaca: Path, count: int) -> None:
    """Each has one to four rounds, drawn from real instructions and their answers."""
    records, rng = json.loads(alpaca.read_text()), random.Random(0)
    with file.open("w") as lines:
        for _ in range(count):
            messages = []
            for each in rng.sample(records, rng.randint(1, 4)):
                messages.append({"role": "user", "content": each["instruction"] + each["input"]})
                messages.append({"role": "assistant", "content": each["output"]})
            lines.write(json.dumps({"messages": messages}) + "\n")


def ours(folder: Path):
    import feedline
    from feedline import Pipeline, ops, sources
    from feedline.torch import padding_free

    def batches():
        talks, chat = sources.Jsonl(folder / "talks.jsonl"), ops.Chat(folder / "model")
        rows = sources.Packed(
            talks, length=LENGTH, transforms=chat, documents="whole", too_long="cut"
        )
        with feedline.local(Pipeline(rows).shuffle().batch(BATCH), workers=CORES) as loader:
            yield from map(padding_free, loader)

    return batches


def theirs(folder: Path, processes: int | None):
    import datasets
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM
    from trl import SFTConfig, SFTTrainer

    datasets.disable_progress_bars()
    model = LlamaForCausalLM(LlamaConfig(hidden_size=32, intermediate_size=8, num_hidden_layers=1))
    scratch = tempfile.mkdtemp(dir=folder)
    settings = SFTConfig(
        scratch,
        max_length=LENGTH,
        packing=True,
        assistant_only_loss=True,
        per_device_train_batch_size=BATCH,
        dataset_num_proc=processes,
        use_cpu=True,
        bf16=False,
        report_to="none",
    )

    def batches():
        tokenizer = AutoTokenizer.from_pretrained(folder / "model", chat_template=MARKED)
        talks = datasets.Dataset.from_json(str(folder / "talks.jsonl"), cache_dir=scratch)
        trainer = SFTTrainer(model, settings, train_dataset=talks, processing_class=tokenizer)
        yield from trainer.get_train_dataloader()

    return batches


CONTENDERS = {
    "Feedline": ours,
    "TRL": lambda folder: theirs(folder, None),
    f"TRL, {CORES} processes": lambda folder: theirs(folder, CORES),
}


def time_one(name: str, folder: Path) -> None:
    batches, tokens, learnt = CONTENDERS[name](folder), 0, 0
    started = time.perf_counter()
    for batch in batches():
        tokens += batch["input_ids"].numel()
        learnt += int((batch["labels"] != -100).sum())
    seconds = time.perf_counter() - started
    print(f"{name}: {tokens:,} tokens, of which {learnt:,} are learnt", file=sys.stderr)
    print(tokens / seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("alpaca", type=Path, help="a JSON file of instructions and their outputs")
    parser.add_argument("--conversations", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--python", help="another to run Feedline in too, as with newer tokenizers")
    parser.add_argument("--only", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    pin_cores()
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    if arguments.only:
        sys.exit(time_one(arguments.only, arguments.alpaca))
    from transformers import AutoTokenizer

    with tempfile.TemporaryDirectory() as scratch:
        AutoTokenizer.from_pretrained(MODEL).save_pretrained(Path(scratch, "model"))
        write_conversations(Path(scratch, "talks.jsonl"), arguments.alpaca, arguments.conversations)
        os.environ["HF_HUB_OFFLINE"] = "1"
        runs = {
            n: in_own_process(sys.executable, "chat.py", scratch, f"--only={n}") for n in CONTENDERS
        }
        if python := arguments.python:
            runs[f"Feedline in {python}"] = in_own_process(
                python, "chat.py", scratch, "--only=Feedline"
            )
        compare(runs, arguments.rounds)
