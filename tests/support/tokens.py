"""Made-up prose, and small tokenizers trained on it."""

import json
import random
import re
import struct
from collections import Counter
from functools import cache
from itertools import accumulate, chain, pairwise

import numpy as np

from support.data import write

START, END, PAD = "<|startoftext|>", "<|endoftext|>", "<pad>"
WORDS = ["the", "a", "river", "rivers", "ran", "runs", "under", "stone", "bridge", "naïve", "橋"]


def prose(count, seed=0, longest=40):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=rng.randint(1, longest))) + "." for _ in range(count)]


def write_jsonl(file, texts):
    return write(file, "".join(json.dumps({"text": text}) + "\n" for text in texts))


@cache
def _trained(merge_count=30):
    """Byte-level BPE. The library has had no trainer since 1.0."""
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in shown]
    letters = {byte: chr(byte) for byte in shown} | {b: chr(256 + n) for n, b in enumerate(hidden)}
    words = [" ".join(letters[byte] for byte in f" {word}".encode()) for word in WORDS]
    merges = []
    for _ in range(merge_count):
        pairs = Counter(pair for word in words for pair in pairwise(word.split()))
        merges.append(merge := " ".join(pairs.most_common(1)[0][0]))
        whole = rf"(?<!\S){re.escape(merge)}(?!\S)"
        words = [re.sub(whole, lambda pair: pair[0].replace(" ", ""), word) for word in words]
    return [*letters.values(), *(merge.replace(" ", "") for merge in merges)], merges


def write_tokenizer(file, around=((), ()), unused=0, dropout=None, **settings):
    """`around` holds the special tokens that go before and after each text."""
    tokens, merges = _trained()
    tokens = [*(f"<unused{number}>" for number in range(unused)), *tokens, START, END, PAD]
    ids = {token: number for number, token in enumerate(tokens)}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    before, after = ([{"SpecialToken": {"id": t, "type_id": 0}} for t in side] for side in around)
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    bytewise = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    document = {
        "version": "1.0",
        "added_tokens": [
            {"id": ids[token], "content": token, "special": True, **flags} for token in tokens[-3:]
        ],
        "pre_tokenizer": bytewise,
        "decoder": bytewise,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [*before, first, *after],
            "pair": [first, second],
            "special_tokens": {t: {"id": t, "ids": [ids[t]], "tokens": [t]} for t in tokens[-3:]},
        },
        "model": {"type": "BPE", "vocab": ids, "merges": merges, "dropout": dropout},
    }
    return write(file, json.dumps(document | settings))


def reference(file):
    """The library's own tokenizer, on any release."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(file))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def flat(documents, dtype="<u2"):
    return np.array([*chain(*documents)], dtype)


def write_megatron(prefix, documents, dtype="<u2", code=8, sentence=3):
    """Each document is split into sequences, as with --split-sentences."""
    parts = [[each[n : n + sentence] for n in range(0, len(each), sentence)] for each in documents]
    sizes, bounds = [*map(len, chain(*parts))], [0, *accumulate(map(len, parts))]
    offsets = [np.dtype(dtype).itemsize * each for each in accumulate(sizes, initial=0)][:-1]
    form = f"<9sQBQQ{len(sizes)}i{len(sizes)}q{len(bounds)}q"
    header = b"MMIDIDX", 1, code, len(sizes), len(bounds)
    write(prefix.with_suffix(".idx"), struct.pack(form, *header, *sizes, *offsets, *bounds))
    return write(prefix.with_suffix(".bin"), flat(documents, dtype).tobytes())


def rows_of(documents, length, pad):
    """Each row as (token, segment, position), one token at a time."""
    rows = [[]]
    for document in documents:
        for number, token in enumerate(document):
            if len(rows[-1]) == length:
                rows.append([])
            _, segment, position = rows[-1][-1] if rows[-1] else (None, 0, 0)
            goes_on = number and rows[-1]
            rows[-1].append((token, segment, position + 1) if goes_on else (token, segment + 1, 0))
    rows[-1] += [(pad, 0, 0)] * (length - len(rows[-1]))
    return rows


def triples(samples):
    names = ("input_ids", "segment_ids", "position_ids")
    return [list(zip(*(each[name].tolist() for name in names), strict=True)) for each in samples]


def streamed(loader):
    return triples(sample for batch in loader for sample in batch.unbatch(valid_only=True))


def write_doc_files(folder):
    for model in ("gpt2", "whisper-tiny"):
        write_tokenizer(folder / model / "tokenizer.json")
    write_tokenizer(folder / "clip/tokenizer.json", around=([START], [END]))
    write_jsonl(folder / "openwebtext/part-0.jsonl", prose(400, longest=200))
    write_jsonl(folder / "books.jsonl", prose(6, seed=1, longest=2000))
    write_jsonl(folder / "code.jsonl", prose(40, seed=2, longest=200))
    documents = [[*range(300, 310 + number), 50256] for number in range(300)]
    write_megatron(folder / "corpus_text_document", documents, sentence=100)
    write(folder / "train.bin", flat(documents).tobytes())
    write(folder / "ids.jsonl", "".join(f'{{"input_ids": {each}}}\n' for each in documents))
