"""The cache's promises that do not show from outside."""

import numpy as np
import pytest

from feedline import sources
from feedline_service.core.limits import Limits
from feedline_service.core.picks import Picks
from feedline_service.execution.caching.samples import cached
from feedline_service.execution.interpreter import interpret
from feedline_service.execution.program import Program
from feedline_service.fields.entries import read_entry, write_entry
from feedline_service.fields.field import Field
from feedline_service.fields.kinds.strings import BYTES
from feedline_service.media.images import jpeg
from feedline_service.storage.cache_folder import CacheFolder
from feedline_service.storage.roots import Roots
from feedline_service.storage.site import Site
from feedline_service.transforms.planner import make_plan, plain_plan
from feedline_service.transforms.vocabularies import VocabularyMaker
from support.data import frozen, training
from support.op_examples import EXAMPLES, SAMPLE_FIELDS, fresh_sample, run, with_example_files
from support.scans import reader_of


def test_an_entry_gives_back_any_value_and_copies_no_array():
    image = np.arange(600, dtype=np.float32).reshape(10, 20, 3).transpose(2, 0, 1)
    sample = {"a": image, "b": image, "label": np.array(7), "none": np.zeros((0, 4), bool)}
    sample |= {"text": "é\udc80", "file": b"\0\xff", "words": ["a", ""], "blank": []}
    entry = write_entry(sample)
    found = read_entry(memoryview(entry))
    assert list(map(frozen, found.values())) == list(map(frozen, sample.values()))
    assert len(entry) < 2 * image.nbytes
    assert np.shares_memory(found["a"], np.frombuffer(entry, np.uint8))


@pytest.mark.full
def test_an_op_counts_as_random_exactly_if_its_result_varies(tmp_path, monkeypatch):
    monkeypatch.chdir(with_example_files(tmp_path))
    wrong = []
    for op in EXAMPLES:
        steps = plain_plan(
            [op], SAMPLE_FIELDS, Limits(), VocabularyMaker(Site(Roots.of(["."]), Limits()))
        ).steps
        results = {
            repr(list(map(frozen, run([op], fresh_sample(), seed)[0].values())))
            for seed in range(12)
        }
        if any(step.is_random for step in steps) != (len(results) > 1):
            wrong.append(op._name)
    assert not wrong


@pytest.mark.parametrize("budget", [1, 10**9])
def test_a_miss_decodes_the_whole_image_only_if_it_is_kept(photos, tmp_path, monkeypatch, budget):
    reader, shares = reader_of(sources.ImageFolder(photos)), []
    plan = make_plan(training(photos)._spec.transforms, {"image": Field(BYTES)}, Limits(), None)
    program = cached(Program.plain(reader, plan), CacheFolder(tmp_path / "cache", budget))
    plan, decode_window = program.read.cache.claimed_for(plan), jpeg.Jpeg.decode_window

    def spy(self, window):
        shares.append(window.height * window.width / (self.shape[0] * self.shape[1]))
        return decode_window(self, window)

    monkeypatch.setattr(jpeg.Jpeg, "decode_window", spy)
    interpret(program, Picks(0, 0, range(10), [0] * 10))
    assert len(shares) == 10
    assert shares.count(1) == (10 if budget > 1 else 0)
