"""Jobs that want the same batches get them made once, and never wait for each other."""

from collections import Counter
from itertools import islice

import pytest

from feedline import ops
from support.data import frozen, write_numbered
from support.servers import Server, wait_until
from support.slow import note
from support.streams import MEGABYTES, answer_on, bulky, frames_in
from support.tiers import kept_processes

COUNT = 40


@pytest.fixture(scope="module")
def server(roots):
    with Server(
        "--plugin=support.slow", "--max-buffer-bytes=2G", roots=roots, prelude=kept_processes()
    ) as running:
        yield running


@pytest.fixture
def noted(server, tmp_path):
    """A pipeline too bulky for a socket to hold, and how often each sample has been made."""
    file = tmp_path / "made"
    spec = bulky(tmp_path / "data", COUNT).map(note(file=str(file)), ops.RandomCrop(1000))
    server.client.put(tmp_path.name, spec.shuffle(seed=1).batch(1))
    file.write_text("")
    return tmp_path.name, lambda: Counter(map(int, file.read_text().split()))


def stream_of(server, name, query=""):
    """Open, and held up by a reader that reads nothing yet."""
    before = server.client.stats(name)["batches"]
    connection = server.open(f"/v1/pipelines/{name}/stream?{query}")
    wait_until(lambda: server.client.stats(name)["batches"] > before)
    return connection


def payloads(connection):
    with connection:
        frames = frames_in(answer_on(connection))
        return [hash(frame.payload.tobytes()) for frame in frames if len(frame.payload)]


def test_a_job_that_is_behind_gets_what_the_leader_made(server, noted):
    name, made = noted
    leader, follower = stream_of(server, name), stream_of(server, name)
    first, second = payloads(leader), payloads(follower)
    assert first == second
    assert len(set(first)) == COUNT
    # What the leader had sent before the follower came is made again.
    assert sum(made().values()) <= COUNT + 3 + len(server.workers)  # Each tries one twice.
    assert server.client.stats(name)["shared_batches"] >= COUNT - 3
    wait_until(lambda: not server.buffered_bytes)


@pytest.mark.full
@pytest.mark.parametrize("query", ["seed=2", "batch_size=2", "finish=pad", "epoch=2"])
def test_other_batches_are_not_shared(server, noted, query):
    name, made = noted
    for connection in [stream_of(server, name), stream_of(server, name, query)]:
        payloads(connection)
    assert set(made()) == set(range(COUNT))
    assert min(made().values()) == 2


@pytest.mark.full
def test_jobs_share_across_epochs(server, noted):
    name, made = noted
    jobs = [server.client.loader(name).forever() for _ in range(3)]
    for batches in islice(zip(*jobs, strict=True), 3 * COUNT):
        assert len({(batch.epoch, batch.step, frozen(batch["image"])) for batch in batches}) == 1
    assert sum(made().values()) < 1.5 * 3 * COUNT


@pytest.mark.full
def test_a_lone_job_leaves_nothing_kept(server, tmp_path):
    wait_until(lambda: not server.buffered_bytes)
    server.client.put("lone", bulky(tmp_path, COUNT).batch(1))
    with server.client.loader("lone") as loader:
        held = [server.buffered_bytes for _ in islice(loader.forever(), 2 * COUNT)]
    assert max(held) < 20 * MEGABYTES


@pytest.mark.full
def test_a_stalled_job_holds_nobody_back_and_little_is_kept_for_it(tmp_path):
    with Server("--max-buffer-bytes=400M", "--stall-timeout=600", roots=[tmp_path]) as server:
        server.client.put("p", bulky(tmp_path, 100).batch(1))
        stalled = stream_of(server, "p")
        fast = payloads(stream_of(server, "p"))
        assert len(fast) == 100
        assert server.buffered_bytes < 100e6
        assert payloads(stalled) == fast


@pytest.mark.full
def test_a_job_that_leaves_takes_no_batch_from_another(server, noted):
    name, _ = noted
    alone = payloads(stream_of(server, name))
    leaving, staying = stream_of(server, name), stream_of(server, name)
    leaving.close()
    assert payloads(staying) == alone


def test_a_failure_reaches_every_job_and_is_not_kept(server, tmp_path):
    server.client.put("failing", write_numbered(tmp_path, 4).batch(2))
    good = (tmp_path / "003.png").read_bytes()
    (tmp_path / "003.png").write_bytes(b"?" * len(good))
    jobs = [iter(server.client.loader("failing")) for _ in range(2)]
    assert [next(job).ids.tolist() for job in jobs] == [[0, 1]] * 2
    for job in jobs:
        with pytest.raises(Exception, match=r"003\.png"):
            next(job)
    (tmp_path / "003.png").write_bytes(good)
    assert [next(job).ids.tolist() for job in jobs] == [[2, 3]] * 2


def test_what_changes_no_byte_does_not_keep_clients_from_sharing(server, noted):
    name, made = noted
    streams = [stream_of(server, name), stream_of(server, name, "finish=nested,from-the-future")]
    first, second = map(payloads, streams)
    assert first == second
    assert sum(made().values()) < 2 * COUNT
