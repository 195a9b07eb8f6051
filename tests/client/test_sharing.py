"""One iterator, shared by threads or by tasks."""

import asyncio
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from feedline import Pipeline, UsageError, sources
from support.data import write

SAMPLES, TAKERS = 120, 4


@pytest.fixture(scope="module")
def name(host, tmp_path_factory):
    lines = write(tmp_path_factory.mktemp("shared") / "lines.txt", "a\n" * SAMPLES)
    return host(Pipeline(sources.Text(str(lines))).batch(2))


@pytest.fixture
def threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(TAKERS) as pool:
        yield pool
    sys.setswitchinterval(interval)


def places(batches):
    return [(batch.epoch, number) for batch in batches for number in batch.ids.tolist()]


def every_place(epochs):
    return [(epoch, number) for epoch in range(epochs) for number in range(SAMPLES)]


def joined(shares):
    return sorted(place for share in shares for place in share)


def test_threads_get_each_batch_of_an_epoch_once(client, name, threads):
    with client.loader(name) as loader:
        assert joined(threads.map(places, [iter(loader)] * TAKERS)) == every_place(1)
        assert loader.epoch == 1


def test_threads_get_each_batch_once_across_epochs(client, name, threads):
    with client.loader(name) as loader:
        batches = loader.forever()
        shares = [islice(batches, SAMPLES // TAKERS) for _ in range(TAKERS)]
        assert joined(threads.map(places, shares)) == every_place(2)


def test_a_thread_whose_iterator_another_has_replaced_is_told_so(client, name, threads):
    with client.loader(name) as loader:
        next(first := iter(loader))
        assert threads.submit(places, loader).result() == every_place(1)
        with pytest.raises(UsageError, match="threads that share a loader"):
            next(first)


async def test_tasks_get_each_batch_once(client, name):
    async def take(batches):
        return places([batch async for batch in batches])

    async with client.aloader(name) as loader:
        shares = await asyncio.gather(*map(take, [aiter(loader)] * TAKERS))
    assert joined(shares) == every_place(1)


def test_a_loader_whose_turn_was_taken_can_still_be_pickled(client, name):
    with client.loader(name) as loader:
        iter(loader)
        assert places(pickle.loads(pickle.dumps(loader))) == every_place(1)
