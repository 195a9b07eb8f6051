"""Nothing in the state folder is taken on trust, and what is lost there is made again."""

import gzip
import json
import os
import shutil
import subprocess
import sys
from itertools import islice, product
from pathlib import Path

import pytest

from feedline import ConflictError, FeedlineError, NotFoundError, Pipeline, ops, sources
from feedline_service.core.limits import Limits
from feedline_service.execution import runner, verifying
from feedline_service.hosting.engine import make_engine
from feedline_service.storage.index_files import DamagedIndexError
from feedline_service.storage.state import StateFolder
from support.data import write
from support.servers import Server, wait_until

LINES = [f"row {number}" for number in range(600)]


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    with file.open("r+b") as opened:
        opened.write(content)


DAMAGES = {
    "cut": lambda file: os.truncate(file, file.stat().st_size // 2),
    "emptied": lambda file: os.truncate(file, 0),
    "flipped": flip_a_bit,
    "deleted": Path.unlink,
}


@pytest.fixture
def lines(tmp_path):
    """Compressed, so that its samples are in the index."""
    return sources.Text(write(tmp_path / "lines.gz", gzip.compress("\n".join(LINES).encode())))


def texts(batches):
    return [text for batch in batches for text in batch["text"]]


def spool_of(server):
    (file,) = server.state.glob("indexes/*/spool.bin")
    return file


def test_any_damage_to_any_file_of_an_index_is_found(server, host, lines, tmp_path):
    """It has members, groups and a vocabulary, and so every kind of file."""
    words = Pipeline(sources.Balanced(sources.Concat([lines, lines]), field="text"))
    words = words.map(ops.Split(), ops.Lookup(ops.Vocabulary(source=lines)))
    name = host(words.batch(4, collate="pad", group_by="length"))
    stored = json.loads((server.state / f"pipelines/{name}.json").read_text())["index"]
    whole, index = server.state / "indexes" / stored, tmp_path / "state/indexes" / stored
    files = [file.name for file in whole.iterdir() if file.stat().st_size]
    assert len(files) > 12
    for file, damage in product(files, DAMAGES.values()):
        shutil.copytree(whole, index, dirs_exist_ok=True)
        verifying.verified(index)
        damage(index / file)
        with pytest.raises(DamagedIndexError):
            verifying.verified(index)


def test_an_index_that_goes_just_after_it_was_verified_counts_as_damaged(
    server, host, lines, tmp_path, monkeypatch
):
    pipeline = Pipeline(lines)
    stored = json.loads((server.state / f"pipelines/{host(pipeline)}.json").read_text())["index"]
    index = shutil.copytree(server.state / "indexes" / stored, tmp_path / "state/indexes" / stored)

    def verified_and_lost(folder, **options):
        files = verifying.verified(folder, **options)
        shutil.rmtree(folder)
        return files

    monkeypatch.setattr(runner, "verified", verified_and_lost)
    site = make_engine(Limits(), [str(tmp_path)]).site
    with pytest.raises(DamagedIndexError):
        runner.Recipe("key", pipeline._spec, index, site).open()


def test_a_large_index_is_read_through_only_once_its_files_have_changed(
    server, host, lines, tmp_path, monkeypatch
):
    name = host(Pipeline(lines))
    stored = json.loads((server.state / f"pipelines/{name}.json").read_text())["index"]
    index = shutil.copytree(server.state / "indexes" / stored, tmp_path / "state/indexes" / stored)
    reads, read = [], verifying.name_by_content
    monkeypatch.setattr(verifying, "_ALWAYS_READ_BYTES", 0)
    monkeypatch.setattr(verifying, "name_by_content", lambda f: reads.append(f) or read(f))
    for _ in range(3):
        verifying.verified(index)
    assert len(reads) == 1
    before = (index / "spool.bin").stat()
    flip_a_bit(index / "spool.bin")
    os.utime(index / "spool.bin", ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(DamagedIndexError):
        verifying.verified(index)


@pytest.mark.full
def test_a_stream_goes_on_exactly_through_damage(lines, tmp_path):
    with Server(roots=[tmp_path], workers=1) as server:
        described = server.client.put("p", Pipeline(lines).batch(4))
        with server.client.loader("p", prefetch=1) as loader:
            batches = loader.forever()
            for damage in DAMAGES.values():
                found = texts(islice(batches, 10))
                damage(wait_until(lambda: server.client.pipelines() and spool_of(server)))
                assert found + texts(islice(batches, 290)) == 2 * LINES
        assert server.client.describe("p") == described


@pytest.mark.full
@pytest.mark.parametrize("given", ["put", "as a file"])
def test_an_index_that_was_damaged_between_runs_is_built_again(lines, tmp_path, given):
    pipeline = Pipeline(lines).batch(50)
    files = [write(tmp_path / "p.json", json.dumps(pipeline.to_dict()))] * (given != "put")
    with Server(*files, roots=[tmp_path], workers=1) as server:
        fingerprint = server.client.put("p", pipeline)["fingerprint"]
        for file, damage in [("spool.bin", DAMAGES["cut"]), ("index.json", flip_a_bit)]:
            server.stop()
            damage(spool_of(server).with_name(file))
            server.start()
            assert texts(server.client.loader("p")) == LINES
            assert server.client.describe("p")["fingerprint"] == fingerprint
        assert not list((server.state / "scratch").iterdir())


@pytest.mark.full
def test_an_index_whose_data_has_changed_or_gone_fails_by_name(lines, tmp_path):
    with Server(roots=[tmp_path], workers=1) as server:
        server.client.put("p", Pipeline(lines).batch(4))
        running, file = server.client.loader("p", reconnect_timeout=15), Path(lines.path)
        file.unlink()
        DAMAGES["cut"](spool_of(server))
        with pytest.raises(FeedlineError, match=r"index .* is damaged.*lines\.gz"):
            list(running)
        wait_until(lambda: server.client.describe("p")["status"] == "failed")

        write(file, gzip.compress(b"another row"))
        wait_until(lambda: server.client.describe("p")["status"] == "ready")
        with pytest.raises(ConflictError, match="other data"):
            list(running)
        server.restart()
        assert texts(server.client.loader("p")) == ["another row"]
        assert "damaged" not in server.log


@pytest.mark.full
def test_replicas_outlive_their_state_folder_but_not_a_delete(lines, tmp_path):
    settings = {"roots": [tmp_path], "workers": 1, "state": tmp_path / "state"}
    with Server(**settings) as first, Server(**settings) as second:
        for name in ("kept", "deleted"):
            first.client.put(name, Pipeline(lines).batch(50))
        running = second.client.loader("kept")
        assert texts(second.client.loader("deleted")) == LINES
        shutil.rmtree(first.state)
        assert texts(running) == texts(first.client.loader("kept")) == LINES
        assert texts(second.client.loader("deleted")) == LINES

        first.client.delete("deleted")
        with pytest.raises(NotFoundError):
            second.client.describe("deleted")
        first.restart()
        assert [each["name"] for each in first.client.pipelines()] == ["kept"]


HOLDS_SCRATCH = """
import pathlib, sys
from feedline_service.storage.state import StateFolder
with StateFolder(pathlib.Path(sys.argv[1])).scratch() as folder:
    (folder / "half").write_text("an index")
    print(flush=True)
    sys.stdin.read()
"""


def test_scratch_is_cleared_once_its_owner_is_dead_and_no_sooner(tmp_path):
    def halves():
        StateFolder(tmp_path)
        return len(list(tmp_path.rglob("half")))

    command = [sys.executable, "-c", HOLDS_SCRATCH, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        for each in tmp_path.rglob("*"):
            os.utime(each, (0, 0))
        assert halves() == 1
        owner.kill()
    (mark,) = tmp_path.rglob("feedline-owner")
    here = mark.read_bytes()
    mark.write_text("another machine, whose locks this one may not see")
    assert halves() == 1
    mark.write_bytes(here)
    assert halves() == 0
    assert not list((tmp_path / "scratch").iterdir())
