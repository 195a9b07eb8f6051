"""What a DataLoader does when a sample, a worker or the trainer fails, and what it says is slow."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from feedline import DataError
from support.data import write
from support.servers import is_gone, wait_until
from support.tiers import library

pytestmark = pytest.mark.full

torch = library("torch")

from torch.utils import data  # noqa: E402

from feedline.torch import DataLoader  # noqa: E402
from support.torch_datasets import Draws, Faulty, ids_of, rows  # noqa: E402

each_place = pytest.mark.parametrize("workers", [0, 2])


@pytest.mark.parametrize("persistent", [False, True])
def test_a_dead_worker_changes_no_byte(tmp_path, caplog, persistent):
    dataset = Faulty("die", once=str(tmp_path / "died"))
    loader = DataLoader(dataset, 2, True, num_workers=2, persistent_workers=persistent, seed=0)
    expected = DataLoader(Draws(), 2, True, seed=0)
    assert [rows(loader), rows(loader)] == [rows(expected), rows(expected)]
    assert "died (Killed) at item 9 of Faulty" in caplog.text


def test_workers_that_are_killed_from_outside_spoil_no_batch_in_hand():
    def collate(samples):
        return torch.stack(samples), os.getpid()

    images, batches = torch.rand(60, 3, 96, 96), []
    for batch, pid in DataLoader(images, 2, num_workers=2, collate_fn=collate):
        batches.append(batch)
        if len(batches) % 7 == 0 and psutil.pid_exists(pid):
            os.kill(pid, signal.SIGKILL)
    assert torch.equal(torch.cat(batches), images)


def test_a_sample_that_always_kills_its_worker_is_named():
    with pytest.raises(DataError, match=r"died .* at item 9 of Faulty.*tried 3 times"):
        list(DataLoader(Faulty("die"), 4, num_workers=2))


@each_place
def test_an_error_names_its_sample_keeps_its_type_and_comes_in_its_turn(workers):
    batches = iter(DataLoader(Faulty("raise"), 4, num_workers=workers))
    assert ids_of([next(batches), next(batches)]) == list(range(8))
    with pytest.raises(KeyError, match=r"(?s)item 9 of Faulty.*in __getitem__.*no such") as caught:
        next(batches)
    assert isinstance(caught.value, DataError)
    assert ids_of(batches) == list(range(12, 22))


@each_place
def test_a_stray_stop_iteration_does_not_end_the_epoch(workers):
    with pytest.raises(DataError, match="item 9"):
        list(DataLoader(Faulty("stop"), 4, num_workers=workers))


def test_a_broken_photo_is_named_by_its_file(tmp_path):
    folder = library("torchvision").datasets.ImageFolder
    write(tmp_path / "cats/broken.jpg", "no photo")
    with pytest.raises(OSError, match=r"Subset, which is item 0 of ImageFolder \(.*broken.jpg\)"):
        list(DataLoader(data.Subset(folder(tmp_path), [0]), num_workers=1))


def test_a_failure_of_getitems_is_traced_to_one_item():
    class Bulk(Faulty):
        def __getitems__(self, indices):
            return [self[index] for index in indices]

    with pytest.raises(DataError, match="cannot read item 9 of Bulk"):
        list(DataLoader(Bulk("raise"), 4))


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({}, r"collate_fn failed on the batch of items 0, 1 of list.*equal size"),
        ({"collate_fn": lambda _: lambda: 0}, "items 0, 1 of list cannot leave its worker"),
        ({"worker_init_fn": lambda _: 1 / 0}, "worker_init_fn failed in worker 0: ZeroDivision"),
    ],
)
def test_other_failures_say_where(options, named):
    with pytest.raises(DataError, match=named):
        list(DataLoader([torch.ones(1), torch.ones(2)], 2, num_workers=1, **options))


def test_a_samplers_error_follows_the_batches_before_it():
    def keys():
        yield from range(5)
        raise LookupError("ran dry")

    batches = iter(DataLoader(Draws(), 2, sampler=keys(), num_workers=2))
    assert ids_of([next(batches), next(batches)]) == [0, 1, 2, 3]
    with pytest.raises(LookupError, match="ran dry"):
        next(batches)


def test_a_timeout_names_the_sample_and_loses_nothing(tmp_path):
    (obstacle := tmp_path / "obstacle").touch()
    dataset, taken = Faulty("hang", while_there_is=str(obstacle)), []
    batches = iter(DataLoader(dataset, 4, num_workers=1, timeout=2))
    while len(taken) < 6:
        try:
            taken.append(next(batches))
        except RuntimeError as error:
            if "still at item 9 of Faulty" in str(error):
                obstacle.unlink(missing_ok=True)
    assert not obstacle.exists()
    assert ids_of(taken) == list(range(22))


def test_workers_do_not_outlive_a_killed_trainer():
    code = """
import os, time
from feedline.torch import DataLoader
batches = iter(DataLoader(range(99), num_workers=2, collate_fn=lambda _: os.getpid()))
print(next(batches), next(batches), flush=True)
time.sleep(99)
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as trainer:
        workers = [psutil.Process(int(pid)) for pid in trainer.stdout.readline().split()]
        trainer.kill()
    assert len(workers) == 2
    wait_until(lambda: all(map(is_gone, workers)))


def spin(value):
    until = time.thread_time() + 0.02
    while time.thread_time() < until:
        pass
    return value


class Slow(Draws):
    def __init__(self, delay):
        super().__init__()
        self.delay = delay

    def __getitem__(self, index):
        self.delay(0.02)
        return index


@pytest.mark.alone
@each_place
@pytest.mark.parametrize(
    ("dataset", "collate_fn", "step_seconds", "limit", "stage"),
    [
        (Slow(spin), None, 0, "workers", "__getitem__"),
        (range(22), spin, 0, "workers", "collate_fn"),
        (Slow(time.sleep), None, 0, "storage", "__getitem__"),
        (range(22), None, 0.1, "trainer", None),
    ],
)
def test_the_verdict_finds_the_limit(dataset, collate_fn, step_seconds, limit, stage, workers):
    loader = DataLoader(dataset, 2, num_workers=workers, collate_fn=collate_fn)
    assert loader.verdict()["limit"] is None
    for _ in loader:
        time.sleep(step_seconds)
    assert (loader.verdict()["limit"], loader.verdict()["stage"]) == (limit, stage)
    assert (loader.stats()["batches"], loader.stats()["samples"]) == (11, 22)
