"""Made-up conversations, and a small chat model's files."""

import json
import random
from itertools import groupby

from support.data import write
from support.tokens import END, START, prose, reference, write_tokenizer

TEMPLATE = """\
{% for message in messages %}
<|startoftext|>{{ message.role }}
{{ message.content }}
{%- for call in message.tool_calls %}[{{ call.function | tojson }}]{% endfor %}<|endoftext|>
{% endfor %}
{% if add_generation_prompt %}
<|startoftext|>assistant
{% endif %}"""


def write_model(folder, template=TEMPLATE, **config):
    write_tokenizer(folder / "tokenizer.json")
    config = {"bos_token": START, "eos_token": {"content": END}, "chat_template": template} | config
    write(folder / "tokenizer_config.json", json.dumps(config))
    return folder


def talk(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


def conversations(count, seed=0, longest=40):
    rng = random.Random(seed)
    return [talk(*prose(2 * rng.randint(1, 3), rng.random(), longest)) for _ in range(count)]


def write_records(file, records):
    return write(file, "".join(json.dumps(record) + "\n" for record in records))


def write_conversations(file, talks):
    return write_records(file, ({"messages": messages} for messages in talks))


def by_hand(model, messages):
    """The ids and labels that TEMPLATE should give, where no token spans two of these pieces."""
    tokenizer, ids, labels = reference(model / "tokenizer.json"), [], []
    for message in messages:
        pieces = f"{START}{message['role']}\n", message["content"] + END, "\n"
        for piece, is_text in zip(pieces, (False, True, False), strict=True):
            ids += (more := tokenizer.encode(piece, add_special_tokens=False).ids)
            labels += more if is_text and message["role"] == "assistant" else [-100] * len(more)
    return ids, labels


def shown(model, sample, side=""):
    """The sample's text, with what is learnt between « and »."""
    tokenizer = reference(model / "tokenizer.json")
    pairs = zip(sample[f"{side}input_ids"].tolist(), sample[f"{side}labels"].tolist(), strict=True)
    text = ""
    for is_learnt, run in groupby(pairs, lambda pair: pair[0] == pair[1]):
        ids, labels = zip(*run, strict=True)
        assert is_learnt or set(labels) == {-100}
        spelt = tokenizer.decode(list(ids), skip_special_tokens=False)
        text += f"«{spelt}»" if is_learnt else spelt
    return text.replace(START, "^").replace(END, "$")


def write_doc_files(folder):
    write_model(folder / "SmolLM2-135M-Instruct")
    write_conversations(folder / "conversations.jsonl", conversations(300))
    pairs = [
        dict(zip(("prompt", "chosen", "rejected"), prose(3, n), strict=True)) for n in range(20)
    ]
    write_records(folder / "preferences.jsonl", pairs)
