"""Users' ops that crash or hang their workers."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from feedline import DataError
from support.data import record, valid_ids, write, write_numbered
from support.servers import Server, limited
from support.tiers import full, kept_processes


@pytest.fixture(scope="module")
def faulty(roots):
    flags = ["--plugin=support.faulty_ops", "--sample-timeout=1"]
    with Server(*flags, roots=roots, prelude=limited("CORE", 0) + kept_processes()) as server:
        yield server


@pytest.fixture(scope="module")
def plain(faulty, tmp_path_factory):
    pipeline = write_numbered(tmp_path_factory.mktemp("numbered"), 12).batch(4)
    return faulty.client.put("plain", pipeline)["spec"]


def with_op(server, spec, **op):
    spec = spec | {"transforms": [*spec["transforms"], op]}
    return server.client.put("faulty", spec, replace=True)["name"]


@pytest.mark.parametrize("how", ["segfault", full("hang")])
def test_once_is_noticed_by_nobody(faulty, plain, tmp_path, how):
    fuse = write(tmp_path / "fuse", "")
    name = with_op(faulty, plain, op="misbehave", sample=6, how=how, fuse=str(fuse))
    got = record(faulty.client.loader(name, reconnect_timeout=0))
    assert got == record(faulty.client.loader("plain"))
    assert not fuse.exists()


@pytest.mark.full
@pytest.mark.parametrize(
    ("how", "says"),
    [("segfault", "Segmentation fault"), ("hang", "more than 1 s.*--sample-timeout")],
)
def test_always_is_an_error_that_names_the_sample_and_spares_others(faulty, plain, how, says):
    name = with_op(faulty, plain | {"on_error": "skip"}, op="misbehave", sample=6, how=how)
    batches = iter(faulty.client.loader(name))
    assert next(batches).ids.tolist() == [0, 1, 2, 3]
    other = faulty.client.loader("plain", reconnect_timeout=0)
    with ThreadPoolExecutor() as trainer:
        doomed = trainer.submit(next, batches)
        while not doomed.done():
            assert valid_ids(other) == list(range(12))
    with pytest.raises(DataError, match=rf"006\.png.*3 times.*{says}.*skip_crashes"):
        doomed.result()


@pytest.mark.full
@pytest.mark.parametrize("how", ["segfault", "hang"])
def test_a_loader_may_opt_to_skip_it(faulty, plain, how):
    name = with_op(faulty, plain, op="misbehave", sample=6, how=how)
    batches = list(faulty.client.loader(name, skip_crashes=True))
    assert valid_ids(batches) == [*range(6), *range(7, 12)]
    assert [(bad.id, bad.op) for batch in batches for bad in batch.skipped] == [(6, "its worker")]


@pytest.mark.full
def test_an_op_that_cannot_be_set_up_is_blamed_on_no_sample(faulty, plain):
    name = with_op(faulty, plain, op="crash_at_once")
    with pytest.raises(DataError, match=r"Segmentation fault\) while opening the pipeline"):
        next(iter(faulty.client.loader(name, skip_crashes=True)))
