"""`feedline.torch`, and loaders inside torch's DataLoader."""

import pickle
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest

from feedline import DataError, FeedlineError, Pipeline, UsageError, sources
from feedline._wire.finishing import KNOWN_STEPS
from support.data import record, training, valid_ids, write, write_numbered
from support.tiers import library

torch = library("torch")

from torch.utils.data import DataLoader, IterableDataset, get_worker_info  # noqa: E402

import device as device_check  # noqa: E402
from feedline._torch import finishing  # noqa: E402
from feedline.torch import TorchLoader  # noqa: E402

pytestmark = pytest.mark.full

CPU = torch.device("cpu")
either_way = pytest.mark.parametrize("device", [None, "cpu"])


@pytest.fixture(scope="module")
def name(host, photos):
    return host(training(photos).batch(8, last="pad"))


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return device_check.write_images(tmp_path_factory.mktemp("device"), 14, 80)


def test_every_finishing_step_gives_numpys_bytes_on_a_device(client, host, images, monkeypatch):
    used = set()
    for op, step in finishing._STEPS.items():
        monkeypatch.setitem(
            finishing._STEPS,
            op,
            lambda *args, op=op, step=step, **rest: used.add(op) or step(*args, **rest),
        )
    faults = {
        title: device_check.check_steps(client, host(spec), CPU)
        for title, spec in device_check.cases(images).items()
    }
    assert not {title: found for title, found in faults.items() if found}
    assert used == set(KNOWN_STEPS)


def test_memory_is_used_again_only_once_its_tensors_have_gone(client, host, images):
    name = host(device_check.spec(images, device_check.crop(320), last="drop"))
    assert not device_check.check_reuse(client, name, CPU, 20)
    assert not device_check.check_steps(client, name, CPU)


def test_with_no_device_tensors_are_the_arrays_own_memory(client, name, monkeypatch):
    loader = client.loader(name)
    arrays = next(iter(loader))
    monkeypatch.setattr(loader, "_iterate", lambda *_, **__: [arrays])
    (batch,) = TorchLoader(loader)
    assert batch["image"].data_ptr() == arrays["image"].ctypes.data
    assert not device_check.differences(batch, arrays, CPU)


@either_way
def test_the_loaders_ways_carry_through(client, name, device):
    def run(loader):
        loader.prefill()
        batches = list(islice(loader, 2))
        state = loader.state_dict()
        loader.set_epoch(4)
        batches += islice(loader.forever(), 7)
        loader.load_state_dict(state)
        loader.prefill()
        batches += loader
        facts = len(loader), loader.epoch, loader.stats()["samples"], loader.describe()["samples"]
        return batches, (state, facts, [(batch.epoch, batch.step) for batch in batches])

    with TorchLoader(client.loader(name, id_fields=True), device) as loader:
        got, facts = run(loader)
        assert loader.verdict()
    expected, expected_facts = run(client.loader(name, id_fields=True))
    assert facts == expected_facts
    assert not any(map(device_check.differences, got, expected, [CPU] * 12))
    assert got[-1]["valid"].tolist() == [True] * 5 + [False] * 3
    with pytest.raises(UsageError, match="closed"):
        next(iter(loader))


def test_a_wrapped_loader_still_gives_arrays_from_the_same_position(client, name):
    plain = client.loader(name)
    TorchLoader(plain, "cpu").prefill()
    assert record(plain) == record(client.loader(name))
    plain.prefill()
    batch = next(iter(TorchLoader(plain, "cpu")))
    assert (batch.epoch, type(batch["image"])) == (1, torch.Tensor)


@either_way
def test_an_error_is_not_the_end_of_the_epoch(client, host, tmp_path, device):
    batches = iter(TorchLoader(client.loader(host(write_numbered(tmp_path, 2, bad={0}))), device))
    for _ in range(2):
        with pytest.raises(DataError, match=r"000\.png"):
            next(batches)


@either_way
def test_text_stays_text_and_samples_are_cut_back(client, host, images, tmp_path, device):
    text = Pipeline(sources.Text(write(tmp_path / "a.txt", "one\ntwo\n"))).batch(2)
    assert next(iter(TorchLoader(client.loader(host(text)), device))) == {"text": ["one", "two"]}
    name = host(device_check.cases(images)["masks, padded"])
    got = next(iter(TorchLoader(client.loader(name), device))).unbatch()
    for sample, expected in zip(got, next(iter(client.loader(name))).unbatch(), strict=True):
        assert all(np.array_equal(sample[field], expected[field]) for field in expected)


def test_a_device_keeps_to_the_limit_on_a_fields_size(client, host, images):
    name = host(device_check.spec(images, collate="pad", pad_to={"image": [2000, 2000, 3]}))
    with pytest.raises(FeedlineError, match=r"48,000,000 bytes.*max_frame_bytes"):
        next(iter(TorchLoader(client.loader(name, max_frame_bytes=1 << 20), "cpu")))


def test_a_batch_keeps_its_facts_when_it_is_moved_or_pickled(client, name):
    batch = next(iter(TorchLoader(client.loader(name, epoch=2))))
    moved = batch.to("meta")
    assert {each.device.type for each in (*moved.values(), moved.ids, moved.valid)} == {"meta"}
    assert (moved.epoch, batch.valid.device) == (2, CPU)
    assert pickle.loads(pickle.dumps(batch)).ids.tolist() == batch.ids.tolist()
    with pytest.raises(AttributeError, match="id_fields=True"):
        _ = type(batch)(dict(batch)).valid


def test_a_program_may_end_while_a_batch_is_being_finished(server, name):
    program = f"""
import threading, torch, feedline
from feedline._torch import finishing
from feedline.torch import TorchLoader

def slowly(finisher, column, **_):
    begun.set()
    for _ in range(300):
        torch.ones(1 << 20).sum()
    return column

begun, finishing._STEPS["normalize"] = threading.Event(), slowly
loader = feedline.Client({server.url!r}).loader({name!r}, prefetch=99)
batches = TorchLoader(loader, "cpu").forever()
next(batches)
begun.clear()
begun.wait()
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=120).returncode == 0


def test_mistakes_are_named(client, name):
    with pytest.raises(UsageError, match="got AsyncLoader"):
        TorchLoader(client.aloader(name))
    with pytest.raises(UsageError, match="got 'gpu'"):
        TorchLoader(client.loader(name), "gpu")
    with pytest.raises(UsageError, match="no device cuda:99"):
        TorchLoader(client.loader(name), "cuda:99")


class Dataset(IterableDataset):
    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        return iter(self.batches(get_worker_info()))


def through_workers(batches, workers=2, **options):
    return DataLoader(Dataset(batches), batch_size=None, num_workers=workers, timeout=60, **options)


def until_refused(data_loader, reason):
    batches, got = iter(data_loader), []
    with pytest.raises(UsageError, match=reason):
        got.extend(batches)
    if data_loader.num_workers:
        batches._shutdown_workers()  # Left to the garbage collector, this takes 5 s for each.
    return got


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
class TestInADataLoader:
    @pytest.mark.parametrize("wrap", [lambda loader: loader, TorchLoader])
    @pytest.mark.parametrize("workers", [0, 2])
    def test_a_loader_is_no_dataset(self, client, name, wrap, workers):
        wrapped = DataLoader(wrap(client.loader(name)), batch_size=None, num_workers=workers)
        assert not until_refused(wrapped, "no DataLoader around it")

    @pytest.mark.parametrize(
        ("batches", "options"),
        [
            (lambda loader: loader, {}),
            (lambda loader: loader, {"collate_fn": lambda batch: batch}),
            (lambda loader: loader.forever(), {}),
            (lambda loader: ((batch["image"], batch["label"]) for batch in loader), {}),
            (lambda loader: ({**batch} for batch in loader), {}),
            (lambda loader: (each for batch in loader for each in batch.unbatch()), {}),
            (TorchLoader, {}),
        ],
    )
    def test_workers_that_would_repeat_are_refused(self, client, name, batches, options):
        loader = client.loader(name)
        wrapped = through_workers(lambda _: batches(loader), **options)
        assert len(until_refused(wrapped, "every sample would be repeated")) <= 1

    def test_so_are_those_that_never_overlap_and_name_the_same_rank(self, client, name):
        first_ended = torch.multiprocessing.Event()

        def batches(worker):
            if worker.id:
                first_ended.wait(60)
            yield from client.loader(name, rank=1, world_size=2, batch_size=99)
            first_ended.set()

        assert len(until_refused(through_workers(batches), "every sample would be repeated")) == 1

    @pytest.mark.parametrize(
        "share",
        [
            lambda make, worker: make(rank=worker.id, world_size=2),
            lambda make, worker: islice(make(), worker.id, None, 2),
            lambda make, worker: (batch for batch in make() if batch.step % 2 == worker.id),
            lambda make, worker: make() if worker.id else [],
        ],
    )
    def test_workers_that_divide_the_epoch_give_each_sample_once(self, client, name, share):
        def make(**options):
            return client.loader(name, **options)

        batches = through_workers(lambda worker: share(make, worker), persistent_workers=True)
        for _ in range(2):
            assert sorted(valid_ids(batches)) == list(range(37))

    def test_a_lone_worker_gives_the_epoch(self, client, name):
        loader = client.loader(name)
        assert valid_ids(through_workers(lambda _: loader, workers=1)) == valid_ids(loader)
