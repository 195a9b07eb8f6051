"""Crashes, full disks and other servers, as the state folder meets them."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from feedline import ConflictError, FeedlineError, NotFoundError, UnavailableError
from support.data import record, training, write_numbered, write_photos
from support.servers import Server, limited, wait_until

# Kills the server as it, or its indexer, comes to the nth step of a write.
CRASHES = """
import os, signal, sys
fuse = {fuse!r}
def step():
    if os.path.exists(fuse):
        os.truncate(fuse, left := os.path.getsize(fuse) - 1)
        if not left:
            os.unlink(fuse)
            os.kill(os.getpid() if "serve" in sys.orig_argv else os.getppid(), signal.SIGKILL)
            os._exit(1)
fsync = os.fsync
os.fsync = lambda descriptor: (step(), fsync(descriptor))
"""
# However busy the machine, a put is answered with its outcome, and so leaves no notice of that.
PATIENT = """
import sys
if "serve" in sys.orig_argv:
    from feedline_service.http import app
    app._PUT_PATIENCE *= 30
"""
FLIP = {"op": "random_horizontal_flip"}


@pytest.mark.full
def test_a_crash_at_any_step_of_a_put_leaves_the_old_version_or_the_new(tmp_path):
    fuse, outcomes = tmp_path / "fuse", []
    with Server(roots=[tmp_path], workers=1, prelude=CRASHES.format(fuse=str(fuse))) as server:
        served = server.client.put("p", write_numbered(tmp_path / "first", 1))["samples"]
        for steps in (2, *range(6, 20)):
            fuse.write_bytes(bytes(steps))
            try:
                server.client.put("p", write_numbered(tmp_path / str(steps), steps), replace=True)
                break
            except UnavailableError:
                server.kill()
                server.start()
            values = [batch["image"].max() for batch in server.client.loader("p")]
            assert values in (list(range(served)), list(range(steps)))
            outcomes.append("old" if len(values) == served else "new")
            served = len(values)
    assert (outcomes[0], outcomes[-1]) == ("old", "new")
    assert fuse.exists()  # The last put had fewer steps than the fuse, so all were tried.


@pytest.mark.full
@pytest.mark.parametrize("too_large", ["index", "record"])
def test_a_full_disk_fails_the_put_and_loses_nothing(tmp_path, too_large):
    small = write_numbered(tmp_path / "small", 3)
    large = {
        "index": lambda: write_numbered(tmp_path / "large", 250),
        "record": lambda: small.to_dict() | {"transforms": [{"op": "decode"}, *[FLIP] * 60]},
    }[too_large]()
    with Server(roots=[tmp_path], workers=1, prelude=limited("FSIZE", 1900) + PATIENT) as server:
        kept = server.client.put("p", small)
        with pytest.raises(FeedlineError, match="cannot write to the state folder"):
            server.client.put("p", large, replace=True)
        assert not list((server.state / "scratch").iterdir())
        server.restart()
        assert server.client.pipelines() == [kept]
        assert len(list(server.client.loader("p"))) == 3


@pytest.mark.full
def test_an_index_that_cannot_be_built_again_fails_its_own_pipeline_only(tmp_path):
    with Server(roots=[tmp_path], workers=1) as server:
        server.client.put("damaged", write_numbered(tmp_path / "a", 2))
        (manifest,) = server.state.glob("indexes/*/index.json")
        server.client.put("whole", write_numbered(tmp_path / "b", 3))
        manifest.write_text("{")
        shutil.rmtree(tmp_path / "a")
        server.restart()
        error = wait_until(lambda: server.client.describe("damaged").get("error"))
        assert str(manifest.parent) in error["detail"]
        assert server.client.describe("whole")["status"] == "ready"


@pytest.mark.full
def test_two_servers_share_a_folder(tmp_path):
    photos = write_photos(tmp_path / "photos", 9)
    settings = {"roots": [tmp_path], "workers": 1, "prelude": PATIENT}
    with Server(**settings) as first, Server(**settings, state=first.state) as second:
        one, two = first.client, second.client
        one.put("p", training(photos))
        assert record(two.loader("p")) == record(one.loader("p"))
        assert two.put("p", training(photos, 9), replace=True) == one.describe("p")
        one.delete("p")
        with pytest.raises(NotFoundError):
            two.describe("p")

        with ThreadPoolExecutor() as both:
            same = [both.submit(each.put, "same", training(photos)) for each in (one, two)]
            assert same[0].result() == same[1].result()
            puts = {one: training(photos, 10), two: training(photos, 11)}
            rivals = [both.submit(each.put, "rival", spec) for each, spec in puts.items()]
            errors = [type(rival.exception()) for rival in rivals]
        assert set(errors) == {type(None), ConflictError}
        assert one.describe("rival")["fingerprint"] == two.describe("rival")["fingerprint"]


# The disk fills only once the caller has been waiting for some time.
FILLS = """
import errno, os, sys, time
if "serve" in sys.orig_argv:
    from feedline_service.http import app
    from feedline_service.storage.state import StateFolder
    app._PUT_PATIENCE = 4
    write = StateFolder.write
    def slowly(self, shelf, *arguments, **settings):
        if shelf == "pipelines" and os.path.exists({full!r}):
            with self.writing():
                time.sleep(5)
                raise OSError(errno.ENOSPC, "No space left on device")
        return write(self, shelf, *arguments, **settings)
    StateFolder.write = slowly
"""


@pytest.mark.full
def test_a_replacement_that_fails_as_the_callers_wait_ends_is_no_success(tmp_path):
    full = tmp_path / "full"
    with Server(roots=[tmp_path], workers=1, prelude=FILLS.format(full=str(full))) as server:
        kept = server.client.put("p", write_numbered(tmp_path / "first", 1))
        full.touch()
        with pytest.raises(FeedlineError, match="No space left"):
            server.client.put("p", write_numbered(tmp_path / "second", 2), replace=True)
        assert server.client.describe("p")["fingerprint"] == kept["fingerprint"]
