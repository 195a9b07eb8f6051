"""Ranks, the last batch, fillers and bad samples."""

import math
import pickle
import subprocess
import sys
from types import SimpleNamespace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import feedline
from feedline import DataError, UsageError
from support.data import valid_ids, write_numbered
from support.tiers import examples


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("numbered"), 23).to_dict()


@examples(25)
@given(
    count=st.sampled_from([1, 2, 7, 23]),
    size=st.integers(1, 9),
    world=st.integers(1, 6),
    last=st.sampled_from(["keep", "pad", "drop"]),
)
@example(count=2, size=3, world=5, last="keep")
@example(count=2, size=3, world=5, last="pad")
@example(count=2, size=3, world=5, last="drop")
def test_ranks_take_equal_steps_and_share_each_sample_once(
    client, numbered, count, size, world, last
):
    name = f"numbered-{count}-{last}"
    source = numbered["source"] | {"limit": count}
    client.put(name, numbered | {"source": source, "shuffle": True, "batch": {"last": last}})
    order = valid_ids(client.loader(name))
    assert sorted(order) == list(range(count))

    steps = count // (size * world) if last == "drop" else math.ceil(count / (size * world))
    for rank in range(world):
        loader = client.loader(name, rank=rank, world_size=world, batch_size=size)
        batches = list(loader)
        assert (len(loader), loader.epoch) == (steps, 1)
        assert [batch.step for batch in batches] == list(range(steps))
        for step, batch in enumerate(batches):
            window = order[step * size * world : (step + 1) * size * world]
            own = window[rank::world]
            fillers = size - len(own) if last == "pad" else int(not own)
            assert batch.ids.tolist() == own + (own or window)[:1] * fillers
            assert batch.valid.tolist() == [True] * len(own) + [False] * fillers
            assert batch["image"][:, 0, 0, 0].tolist() == batch.ids.tolist()


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        ("keep", [[1, 3], [~8], [8, 9, 10, 11], [12]]),
        ("pad", [[~1, 1, ~1, 3], [~8] * 4, [8, 9, 10, 11], [12, ~12, ~12, ~12]]),
        ("drop", [[~1, 1, ~1, 3], [~8] * 4, [8, 9, 10, 11]]),
    ],
)
def test_skipping_moves_no_position(tmp_path, client, host, last, expected):
    """~n stands for a filler that copies sample n."""
    pipeline = write_numbered(tmp_path, 13, bad={0, 2, 4, 5, 6, 7})
    batches = list(client.loader(host(pipeline.batch(4, last=last).on_error("skip"))))
    assert [
        [
            n if valid else ~n
            for n, valid in zip(b["image"][:, 0, 0, 0].tolist(), b.valid, strict=True)
        ]
        for b in batches
    ] == expected
    assert [[bad.id for bad in batch.skipped] for batch in batches[:3]] == [
        [0, 2],
        [4, 5, 6, 7],
        [],
    ]
    bad = batches[0].skipped[1]
    assert (bad.name, bad.op) == (str(tmp_path / "002.png"), "decode at transforms[0]")


def test_a_bad_sample_fails_by_name_at_its_own_step(tmp_path, client, host):
    name = host(write_numbered(tmp_path, 9, bad={4}).batch(2))
    loader = client.loader(name)
    batches = iter(loader)
    assert valid_ids([next(batches), next(batches)]) == [0, 1, 2, 3]
    for _ in range(2):  # Asking again is no way past it, and no end of the epoch.
        with pytest.raises(DataError, match=r"004\.png failed in decode.*not an image"):
            next(batches)
    assert loader.state_dict()["offset"] == 4
    assert valid_ids(client.loader(name, rank=1, world_size=2)) == [1, 3, 5, 7]


def test_the_search_for_a_filler_ends(tmp_path, client, host):
    name = host(write_numbered(tmp_path, 5, bad=range(5)).on_error("skip"))
    with pytest.raises(DataError, match="no good sample among 5"):
        next(iter(client.loader(name)))


@pytest.mark.parametrize(("change", "says"), [(b"longer", "has changed"), (None, "cannot read")])
def test_a_changed_or_missing_file_is_never_skipped(tmp_path, client, host, change, says):
    name = host(write_numbered(tmp_path, 3).on_error("skip"))
    (tmp_path / "001.png").unlink()
    if change:
        (tmp_path / "001.png").write_bytes(change)
    with pytest.raises(DataError, match=says) as caught:
        list(client.loader(name))
    assert "001.png" in str(caught.value)


class TestFindingTheRank:
    @pytest.fixture(scope="class")
    @staticmethod
    def name(host, numbered):
        return host(numbered)

    def first_ids(self, loader):
        batches = iter(loader)
        return valid_ids([next(batches), next(batches)])

    def test_it_resolves_at_first_use_and_is_logged(self, client, name, monkeypatch, caplog):
        loader = client.loader(name)
        monkeypatch.setenv("RANK", "2")
        monkeypatch.setenv("WORLD_SIZE", "3")
        with caplog.at_level("INFO", "feedline"):
            assert self.first_ids(loader) == [2, 5]
        assert "rank 2 of 3" in caplog.text

    def test_a_loader_that_was_used_alone_takes_a_later_rank(self, client, name, monkeypatch):
        loader = client.loader(name, batch_size=1)
        assert (len(loader), self.first_ids(loader)) == (23, [0, 1])
        monkeypatch.setenv("RANK", "2")
        monkeypatch.setenv("WORLD_SIZE", "3")
        assert (len(loader), self.first_ids(loader)) == (8, [2, 5])

    @pytest.mark.parametrize(("rank", "expected"), [("1", "[1, 4]"), (None, "[2, 5]")])
    def test_a_child_has_its_own_rank_or_else_its_parents(
        self, client, name, monkeypatch, rank, expected
    ):
        monkeypatch.setenv("RANK", "2")
        monkeypatch.setenv("WORLD_SIZE", "3")
        len(loader := client.loader(name))
        monkeypatch.setenv("RANK", rank or "")
        monkeypatch.setenv("WORLD_SIZE", "3" if rank else "")
        code = "import pickle, sys; loader = pickle.load(sys.stdin.buffer)"
        code += "; print([int(batch.ids[0]) for batch in loader][:2])"
        printed = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(loader))
        assert printed.decode().strip() == expected

    def test_arguments_come_before_torch_and_torch_before_variables(
        self, client, name, monkeypatch
    ):
        monkeypatch.setenv("RANK", "2")
        monkeypatch.setenv("WORLD_SIZE", "3")
        distributed = SimpleNamespace(
            is_available=lambda: True,
            is_initialized=lambda: True,
            get_rank=lambda: 1,
            get_world_size=lambda: 4,
        )
        monkeypatch.setitem(sys.modules, "torch.distributed", distributed)
        assert self.first_ids(client.loader(name)) == [1, 5]
        assert self.first_ids(client.loader(name, rank=0, world_size=2)) == [0, 2]
        assert self.first_ids(client.loader(name, world_size=1)) == [0, 1]

    @pytest.mark.parametrize("variable", ["WORLD_SIZE", "SLURM_NTASKS", "OMPI_COMM_WORLD_SIZE"])
    def test_several_processes_with_no_rank_is_an_error(self, client, name, monkeypatch, variable):
        monkeypatch.setenv(variable, "4")
        with pytest.raises(UsageError, match=f"{variable}=4 shows several processes"):
            len(client.loader(name))

    @pytest.mark.parametrize(
        "options", [{"rank": 1}, {"world_size": 2}, {"rank": 2, "world_size": 2}, {"rank": -1}]
    )
    def test_an_impossible_share_is_refused(self, client, name, options):
        with pytest.raises(feedline.UsageError, match="rank"):
            len(client.loader(name, **options))
