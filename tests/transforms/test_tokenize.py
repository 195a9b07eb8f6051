"""The `tokenize` op against the library itself, and where tokenizers come from."""

import http.server
import sys
import threading

import numpy as np
import pytest

import feedline
from feedline import FeedlineError, Pipeline, ops, sources
from support.data import write
from support.servers import Server
from support.tokens import END, PAD, START, prose, reference, write_jsonl, write_tokenizer

TEXTS = prose(30)


@pytest.fixture
def captions(tmp_path):
    return Pipeline(sources.Jsonl(write_jsonl(tmp_path / "captions.jsonl", TEXTS)))


@pytest.fixture
def clip(tmp_path):
    return write_tokenizer(tmp_path / "clip/tokenizer.json", around=([START], [END]))


def column(loader, name="text"):
    return [row.tolist() for batch in loader for row in batch[name]]


def test_captions_are_cut_within_their_special_tokens_and_padded(client, host, captions, clip):
    op = ops.Tokenize(clip.parent, max_length=20, pad_token=PAD, mask_field="mask")
    name, theirs = host(captions.map(op).batch(8)), reference(clip)
    start, end, pad = map(theirs.token_to_id, (START, END, PAD))
    kept = [[start, *theirs.encode(t, add_special_tokens=False).ids[:18], end] for t in TEXTS]
    assert min(map(len, kept)) < 20 < max(len(theirs.encode(text).ids) for text in TEXTS)
    assert column(client.loader(name)) == [ids + [pad] * (20 - len(ids)) for ids in kept]
    masks = [[1] * len(ids) + [0] * (20 - len(ids)) for ids in kept]
    assert column(client.loader(name), "mask") == masks
    assert client.describe(name)["fields"]["text"]["shape"] == [20]


@pytest.mark.parametrize("special", [True, False])
def test_a_batch_pads_to_its_longest(client, host, captions, clip, special):
    op = ops.Tokenize(clip, add_special_tokens=special, mask_field="mask")
    (batch,) = client.loader(host(captions.map(op).batch(30, collate="pad")))
    for text, row, mask in zip(TEXTS, batch["text"], batch["mask"], strict=True):
        expected = reference(clip).encode(text, add_special_tokens=special).ids
        assert row[mask == 1].tolist() == expected


def test_what_a_file_has_left_switched_on_is_ignored(tmp_path):
    cut = {"max_length": 3, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    fill = {"strategy": {"Fixed": 900}, "direction": "Right", "pad_to_multiple_of": None}
    fill |= {"pad_id": 0, "pad_type_id": 0, "pad_token": PAD}
    used = write_tokenizer(tmp_path / "used.json", dropout=0.5, truncation=cut, padding=fill)
    used.write_bytes(b"\xef\xbb\xbf" + used.read_bytes())
    clean, text = reference(write_tokenizer(tmp_path / "clean.json")), " ".join(TEXTS[:5])
    assert ops.Tokenize(used)(text).tolist() == clean.encode(text).ids
    assert ops.Tokenize(used)("").dtype == np.int32


def test_the_tokenizers_content_is_in_the_fingerprint_and_outlives_its_file(
    client, host, captions, clip
):
    pipeline, expected = captions.map(ops.Tokenize(clip)), reference(clip).encode(TEXTS[0]).ids
    first = host(pipeline)
    write_tokenizer(clip)
    second = host(pipeline)
    clip.unlink()
    assert column(client.loader(first))[0] == expected
    with pytest.raises(FeedlineError, match="data"):
        client.loader(second).load_state_dict(client.loader(first).state_dict())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_length": 9, "pad_token": "[PAD]"}, r"'\[PAD\]' is not in the tokenizer.*'<pad>'"),
        ({"max_length": 2}, "no room for text beside the 2 special"),
        ({"pad_token": PAD}, "needs max_length"),
        ({"padding": True}, "give pad_token"),
        ({"tokenizer": "clip/tokeniser.json"}, "does not exist.*tokenizer.json"),
        ({"tokenizer": "vocab.json"}, "not a tokenizer.json that can be loaded: it has no model"),
    ],
)
def test_mistakes_are_named(clip, tmp_path, monkeypatch, settings, message):
    monkeypatch.chdir(write(tmp_path / "vocab.json", '{"a": 0}').parent)
    with pytest.raises(feedline.SpecError, match=message):
        ops.Tokenize(**{"tokenizer": clip} | settings)("a river")


def test_a_missing_library_names_the_extra(clip, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(FeedlineError, match=r"\[tokenizers\]"):
        ops.Tokenize(clip)("a river")


def test_a_server_keeps_to_its_roots_and_off_the_hub(host, captions, tmp_path_factory):
    with pytest.raises(feedline.SpecError, match="--allow-hub"):
        host(captions.map(ops.Tokenize("openai-community/gpt2")))
    with pytest.raises(feedline.SpecError, match="outside the data roots"):
        host(captions.map(ops.Tokenize(tmp_path_factory.getbasetemp().parent / "tokenizer.json")))


@pytest.mark.full
def test_the_hub_is_asked_for_one_file_and_not_again_after_a_restart(captions, clip, tmp_path):
    content, requests = clip.read_bytes(), []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append((self.path, self.headers["User-Agent"]))
            self.send_response(200 if self.path == "/lab/clip/resolve/v2/tokenizer.json" else 404)
            for header in (("ETag", "1"), ("X-Repo-Commit", "a" * 40)):
                self.send_header(*header)
            self.send_header("Content-Length", len(content))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(content)

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "no_proxy": "*"}
        env |= {"HF_HOME": str(tmp_path / "hub"), "HF_HUB_DISABLE_TELEMETRY": "0"}
        env |= {"HF_HUB_OFFLINE": "0"}
        with Server("--allow-hub", roots=[tmp_path], workers=1, env=env) as server:
            server.client.put("clip", captions.map(ops.Tokenize("lab/clip@v2")))
            assert {path for path, _ in requests} == {"/lab/clip/resolve/v2/tokenizer.json"}
            assert not any("torch" in agent or "agent" in agent for _, agent in requests)
            with pytest.raises(feedline.SpecError, match="hub did not give one"):
                server.client.put("typo", captions.map(ops.Tokenize("lab/clop")))
            requests.clear()
            server.restart()
            expected = [reference(clip).encode(text).ids for text in TEXTS]
            assert column(server.client.loader("clip")) == expected
            assert not requests
        hub.shutdown()
