"""The event loop never waits for a disk."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from feedline import NotFoundError, Pipeline, SpecError, ops, sources
from support.data import PROJECT, write_numbered, write_photos
from support.servers import Server, wait_until
from support.tokens import prose, write_jsonl, write_tokenizer

IN_THE_SERVER = """
import sys
if "serve" in sys.orig_argv:
    from pathlib import *
    from support import loop_watch
    loop_watch.{}
"""
LOCAL = """
import asyncio, json, os, sys, tempfile
import feedline
from support.loop_watch import watch

folder, log, specs = sys.argv[1:]
tempfile.tempdir = folder
watch([folder], log)
for spec in json.loads(specs):
    with feedline.local(spec, workers=1) as loader:
        assert len(list(loader)) == len(loader)
        loader.stats()

async def slip():
    os.stat(folder)
    os.listdir(folder)

print(open(log).read(), end="")
asyncio.run(slip())
"""
APPLY = """
import asyncio, sys, threading
import numpy as np
import feedline

def refuse(event, _):
    assert event not in ("subprocess.Popen", "tempfile.mkdtemp", "_thread.start_new_thread")

async def flip():
    sys.addaudithook(refuse)
    return feedline.apply(feedline.ops.RandomHorizontalFlip(1), np.uint8([[[1], [2]]]))

print(asyncio.run(flip()).ravel().tolist(), "fastapi" in sys.modules)
"""


def python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=PROJECT / "tests")
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def pipelines(tmp_path):
    photos = sources.ImageFolder(write_photos(tmp_path / "photos", 6))
    chain = ops.Decode(), ops.Resize((8, 8))
    return {
        "cached": Pipeline(photos).map(*chain).cache().shuffle().batch(2),
        "grouped": Pipeline(sources.Balanced(photos)).map(*chain).batch(2, group_by="aspect"),
    }


@pytest.mark.full
def test_a_server_reads_no_file_on_its_loop(tmp_path, pipelines):
    log, given = tmp_path / "log", tmp_path / "given.json"
    given.write_text(json.dumps(pipelines["cached"].to_dict()))
    settings = {"roots": [tmp_path], "state": tmp_path / "state", "workers": 1}
    prelude = IN_THE_SERVER.format(f"watch([{tmp_path!r}], {log!r})")
    texts = sources.Jsonl(write_jsonl(tmp_path / "texts.jsonl", prose(5)))
    packed = Pipeline(sources.Packed(texts, write_tokenizer(tmp_path / "t.json"), 8, None))
    with (
        Server(given, **settings, prelude=prelude, env={"TMPDIR": str(tmp_path)}) as server,
        Server(**settings) as other,
    ):
        client = server.client
        rows = client.put("packed", packed)["samples"]
        assert len(list(client.loader("packed"))) == rows
        client.put("grouped", pipelines["grouped"])
        other.client.put("cached", pipelines["cached"])
        photo = next(tmp_path.glob("photos/*/*")).read_bytes()
        for name in pipelines:
            assert client.describe(name)["status"] == "ready"
            assert len(list(client.loader(name))) == 3
            for part in ("batches/1", "preview.png", "preview.json", "trace", "stats"):
                server.get(f"/v1/pipelines/{name}/{part}").raise_for_status()
            server.request("POST", f"/v1/pipelines/{name}/apply", content=photo).raise_for_status()
        for path in ("/metrics", "/v1/info", "/v1/ops", "/v1/schema", "/", "/openapi.json"):
            server.get(path).raise_for_status()
        assert server.get("/v1/pipelines/cached/stream", rank=-1).status_code == 400
        assert len(client.pipelines()) == 4
        with pytest.raises(SpecError, match="cannot stack"):
            client.put("ragged", Pipeline(sources.ImageFolder("photos")).map(ops.Decode()).batch(6))
        client.put("cached", pipelines["cached"].batch(3), replace=True)
        client.delete("cached")
        with pytest.raises(NotFoundError):
            client.describe("cached")
    assert log.read_text() == ""


@pytest.mark.full
def test_a_local_loader_reads_no_file_on_its_loop_and_the_watch_would_tell(tmp_path, pipelines):
    specs, log = json.dumps([each.to_dict() for each in pipelines.values()]), tmp_path / "log"
    assert python(LOCAL, tmp_path, log, specs) == ""
    assert [line.split()[0] for line in log.read_text().splitlines()] == ["os.stat", "os.listdir"]
    assert not list(tmp_path.glob("feedline-*"))


@pytest.mark.full
def test_apply_starts_nothing_and_works_within_a_loop():
    assert python(APPLY) == "[2, 1] False\n"


@pytest.mark.full
def test_a_state_folder_that_stalls_holds_up_only_those_who_need_it(tmp_path):
    trap, state = tmp_path / "trap", tmp_path / "state"
    prelude = IN_THE_SERVER.format(f"stall({state!r}, {trap!r})")
    pipeline = write_numbered(tmp_path / "data", 40).map(ops.Resize((512, 512)))
    with (
        Server(roots=[tmp_path], state=state, workers=1, prelude=prelude) as server,
        ThreadPoolExecutor(41) as callers,
    ):
        server.client.put("p", pipeline)
        try:
            trap.write_text("slow")
            slow = callers.submit(server.client.put, "slow", pipeline)
            wait_until(trap.with_suffix(".sprung").exists)
            assert server.client.describe("p")["status"] == "ready"
            batches = iter(server.client.loader("p"))
            assert next(batches).step == 0

            trap.write_text("")  # Now for every name, and for more callers than a pool has threads.
            absent = [callers.submit(server.get, f"/v1/pipelines/{name}") for name in range(40)]
            assert server.client.info()["buffered_bytes"]  # The stream has yet to end.
            assert [batch["image"].max() for batch in batches] == list(range(1, 40))
            assert server.get("/healthz").status_code == 200
            assert not any(each.done() for each in (slow, *absent))
        finally:
            trap.unlink()
        assert slow.result()["status"] == "ready"
        assert {each.result().status_code for each in absent} == {404}
