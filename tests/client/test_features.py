"""Client and server tell each other what they understand, and a release works with either side."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from inspect import getsource

import pytest

from feedline import Client, Pipeline, SpecError, UsageError, ops, sources
from feedline._errors import to_problem
from feedline._remote.compatibility import Peer
from feedline._remote.endpoint import Endpoint
from support import plugin

HEADER = "Feedline-Features"


class OldServer(BaseHTTPRequestHandler):
    """It names no features, describes one pipeline, and refuses all else with `refusal`."""

    def do_GET(self):
        self.server.heard[self.path.partition("?")[0]] = self.headers[HEADER]
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        answers = {
            "/v1/info": {"version": "0.0.9"},
            "/v1/pipelines/ready": {"status": "ready", "fingerprint": "a-b-c", "samples": 1}
            | {"shuffle": False, "seed": 0, "batch": {"size": 1, "last": "keep"}},
        }
        self.send_response(200 if self.path in answers else 422)
        self.end_headers()
        answer = answers.get(self.path) or to_problem(SpecError(self.server.refusal))
        self.wfile.write(json.dumps(answer).encode())

    do_PUT = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def old():
    with HTTPServer(("127.0.0.1", 0), OldServer) as server:
        server.heard, server.refusal = {}, "no"
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_every_request_names_the_clients_features(old):
    with pytest.raises(SpecError):
        Client(old.url).put("p", Pipeline(sources.Text("a")).map(ops.Split()))
    with pytest.raises(SpecError):
        next(iter(Client(old.url).loader("ready")))
    paths = ["/v1/pipelines/p", "/v1/pipelines/ready", "/v1/pipelines/ready/stream"]
    assert old.heard == dict.fromkeys(paths, "nested,reports,budgets")


def test_every_response_names_the_servers_features(server):
    features = server.client.info()["features"]
    assert "nested" in features
    answers = [server.get(path) for path in ("/healthz", "/v1/pipelines/absent")]
    answers.append(server.request("GET", "/v1/info", headers={"Origin": "null"}))
    assert [answer.status_code for answer in answers] == [200, 404, 403]
    assert [answer.headers[HEADER].split(",") for answer in answers] == [features] * 3


def test_the_header_and_finish_are_one_set_and_unknown_names_are_ignored(server, host, photos):
    chain = [ops.Decode(), ops.Resize([8, 8]), ops.Cast("float32")]
    name = host(Pipeline(sources.ImageFolder(photos, limit=1)).map(chain))

    def stream(features, finish):
        path, headers = f"/v1/pipelines/{name}/stream?finish={finish}", {HEADER: features}
        body = server.request("GET", path, headers=headers).content
        return b'"U8"' in body, b'"F32"' in body

    assert stream("nested, from-the-future", "") == (False, True)
    assert stream("from-the-future, cast", "") == stream("nested", "cast") == (True, False)


def test_a_missing_feature_is_named_with_the_version_and_the_fix(old, server):
    with pytest.raises(UsageError, match=r"\(Feedline 0.0.9\) lacks the feature 'nested'; upgrade"):
        Peer(Endpoint(old.url)).require("nested")
    Peer(Endpoint(server.url)).require("nested")


TEXT = {"type": "text", "path": "a"}
THEIRS = {"op": "only_on_the_server"}


def chain(*transforms):
    return {"source": TEXT, "transforms": [THEIRS, *transforms]}


@pytest.mark.parametrize(
    ("document", "refusal", "is_older"),
    [
        (chain({"op": "decode"}), "transforms[1].op: unknown op 'decode'", True),
        (chain(), "source.type: unknown source 'text'", True),
        (chain({"op": "decode", "mode": "gray"}), "transforms[1].mode: unknown key", True),
        (chain({"op": "decode", "mode": "gray"}), "transforms[1].mode: unknown value 'gray'", True),
        (chain() | {"batch": {"last": "drop"}}, "batch.last: unknown key", True),
        (chain() | {"cache": True}, "cache: unknown key", True),
        (
            chain({"op": "compose", "transforms": [THEIRS, {"op": "decode"}]}),
            "transforms[1].transforms[1].op: unknown op 'decode'",
            True,
        ),
        (
            {"source": {"type": "csv", "path": "a", "fields": ["a", {"b": {"layout": "chw"}}]}},
            "source.fields.b.layout: unknown key",
            True,
        ),
        (chain(plugin.darken(field="x")), "transforms[1].field: unknown key", True),
        (chain(plugin.darken(by=2)), "transforms[1].by: unknown key", False),
        (chain(plugin.darken()), "transforms[1].op: unknown op 'darken'", False),
        (chain(), "transforms[0].op: unknown op 'only_on_the_server'", False),
        (chain({"op": "decode", "mood": "gray"}), "transforms[1].mood: unknown key", False),
        (chain() | {"batch": {"lost": "drop"}}, "batch.lost: unknown key", False),
        (chain(), "source: 'a' does not exist", False),
    ],
)
def test_only_a_refusal_of_what_is_built_in_here_blames_the_servers_age(
    old, document, refusal, is_older
):
    old.refusal = f"{refusal}; a hint"
    with pytest.raises(SpecError) as raised:
        Client(old.url).put("p", document)
    older = f"since the server at {old.url} (Feedline 0.0.9) is older than this client; upgrade it"
    assert str(raised.value) == (f"{refusal}, {older}" if is_older else old.refusal)


@pytest.mark.full
def test_a_later_client_tells_a_user_of_the_release_to_upgrade(later, released, tmp_path):
    code = """
import sys, feedline
from feedline import Pipeline, ops, sources
text = Pipeline(sources.Text("a"))
for pipeline in [
    text.map(ops.Shrink(2)),
    text.map(ops.Shrink(2)).to_dict(),
    Pipeline(sources.Lines("a")).to_dict(),
    Pipeline(sources.Text("a", note_field="name")),
    text.batch(2, budget=3),
]:
    try:
        feedline.Client(sys.argv[1]).put("p", pipeline)
    except feedline.SpecError as error:
        print(error)
"""
    with released.server(roots=[tmp_path], workers=1) as server:
        as_class, *as_documents = later.python(code, server.url).splitlines()
    assert "(Feedline 0.1.0) lacks the feature 'op.shrink'; upgrade it" in as_class
    assert all(each.endswith("is older than this client; upgrade it") for each in as_documents)
    assert [each.partition(",")[0] for each in as_documents] == [
        "transforms[0].op: unknown op 'shrink'",
        "source.type: unknown source 'lines'",
        "source.note_field: unknown key",
        "batch.budget: unknown key",
    ]


def epoch_digest(url, spec):
    (client := Client(url)).put("mixed-versions", json.loads(spec), replace=True)
    digest = hashlib.sha256()
    for batch in client.loader("mixed-versions"):
        for values in (batch.ids, batch["image"], batch["label"]):
            digest.update(f"{values.dtype}{values.shape}".encode() + values.tobytes())
    return digest.hexdigest()


@pytest.mark.full
def test_the_release_and_today_give_the_same_bytes_in_both_directions(
    released, server, roots, photos
):
    steps = [ops.Decode(), ops.RandomResizedCrop(16), ops.ToTensor(), ops.Normalize(0.5, 0.25)]
    pipeline = Pipeline(sources.ImageFolder(photos)).map(steps).shuffle(3).batch(5)
    spec = json.dumps(pipeline.to_dict())
    code = "import hashlib, json, sys\nfrom feedline import Client\n"
    code += f"{getsource(epoch_digest)}\nprint(epoch_digest(*sys.argv[1:]))"
    with released.server(roots=roots, workers=1) as old_server:
        expected = released.python(code, old_server.url, spec).strip()
        assert epoch_digest(old_server.url, spec) == expected
    assert released.python(code, server.url, spec).strip() == expected
    assert epoch_digest(server.url, spec) == expected
