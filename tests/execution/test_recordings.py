"""Audio through real servers: in batches by seconds, on any path, and from files left unread."""

import json
import shutil
from itertools import islice

import httpx
import numpy as np
import psutil
import pytest
import safetensors.numpy

import feedline
from feedline import DataError, Pipeline, SpecError, StateError, UsageError, ops, sources
from support.data import by_id, frozen, record, valid_ids, write
from support.recordings import by_libsndfile, encoded, voice
from support.servers import Server

RATE, COUNT = 8000, 120
BUDGET = {"max_seconds": 6, "collate": "pad", "group_by": "length"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    top, rng = tmp_path_factory.mktemp("speech"), np.random.default_rng(0)
    for n, count in enumerate(rng.integers(RATE // 5, RATE, COUNT)):
        write(top / f"{n:03}.flac", encoded(voice(count, RATE, seed=n), RATE, "FLAC"))
    return top


@pytest.fixture(scope="module")
def waveforms(folder):
    return [by_libsndfile(path.read_bytes())[0] for path in sorted(folder.iterdir())]


@pytest.fixture(scope="module")
def decoded(folder):
    return Pipeline(sources.AudioFolder(folder)).map(ops.DecodeAudio(RATE)).shuffle()


def augmented(decoded, noise):
    noise = ops.MixNoise(sources.AudioFolder(noise, limit=9))
    chain = [ops.RandomSpeed(), ops.RandomApply([noise]), ops.RandomGain(), ops.Fbank()]
    return decoded.map(chain, ops.SpecAugment()).batch(**BUDGET)


def test_batches_hold_so_many_seconds_with_little_padding(client, host, decoded, waveforms):
    name, epochs = host(decoded.batch(**BUDGET)), []
    ranks = [client.loader(name, rank=rank, world_size=3) for rank in range(3)]
    for _ in range(2):
        shares = [list(rank) for rank in ranks]
        assert len({*map(len, shares), *map(len, ranks)}) == 1
        batches = [batch for share in shares for batch in share]
        assert by_id(batches) == {n: frozen({"audio": each}) for n, each in enumerate(waveforms)}
        sizes = [batch["audio"][batch.valid].size for batch in batches]
        assert 5.5 * RATE < max(sizes) <= 6 * RATE
        assert sum(map(len, waveforms)) > 0.9 * sum(sizes)
        epochs.append({frozenset(batch.ids.tolist()) for batch in batches})
    assert epochs[0] != epochs[1]


def test_a_state_loads_on_another_world_size(client, host, decoded):
    name, seen = host(pipeline := decoded.batch(**BUDGET)), []
    for rank in range(2):
        seen += valid_ids(islice(loader := client.loader(name, rank=rank, world_size=2), 2))
    with feedline.local(pipeline, workers=0) as resumed:
        resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
        assert sorted(seen + valid_ids(resumed)) == list(range(COUNT))
    with pytest.raises(UsageError, match="max_seconds makes its batches"):
        client.loader(name, batch_size=2)


@pytest.mark.parametrize(
    ("chain", "settings", "per_second"),
    [
        ([ops.RandomSpeed([0.5, 1])], {}, RATE),
        ([ops.RandomApply([ops.CropAudio(0.75)])], {}, RATE),
        ([ops.CropAudio(0.25), ops.RandomSpeed(0.5)], {}, RATE),
        ([], {"pad_to_multiple": RATE // 2}, RATE),
        ([ops.Fbank()], {"pad_to_multiple": 50}, 100),
        ([ops.Fbank(), ops.Function(np.negative)], {}, 100),
        ([ops.Views({"a": [ops.CropAudio(0.1)], "audio": []}, field="audio")], {}, RATE),
    ],
    ids=range(7),
)
def test_the_budget_allows_for_what_the_ops_do(decoded, chain, settings, per_second):
    with feedline.local(decoded.map(chain).batch(**BUDGET, **settings), workers=0) as loader:
        seconds = [np.prod(batch["audio"].shape[:2]) / per_second for batch in loader]
    assert 5.5 < max(seconds) <= 6


def test_it_measures_a_renamed_field_and_a_file_that_an_op_makes(folder, decoded):
    def batches(pipeline):
        with feedline.local(pipeline.shuffle().batch(**BUDGET), workers=0) as loader:
            return [batch.ids.tolist() for batch in loader]

    files, expected = Pipeline(sources.AudioFolder(folder)), batches(decoded)
    assert batches(files.map(ops.Rename({"audio": "x"}), ops.DecodeAudio(field="x"))) == expected
    assert (
        batches(files.map(ops.Function(lambda data: data, deterministic=True), ops.DecodeAudio()))
        == expected
    )
    with pytest.raises(SpecError, match="may draw"):
        batches(files.map(ops.Function(lambda data: data), ops.DecodeAudio()))


def test_batches_of_one_size_are_grouped_by_duration(client, host, decoded, waveforms):
    loader = client.loader(host(decoded.batch(8, collate="pad", group_by="length", group_size=8)))
    assert sum(map(len, waveforms)) > 0.88 * sum(batch["audio"].size for batch in loader)


def test_what_cannot_be_budgeted_is_refused_by_name(host, folder, decoded):
    files = sources.AudioFolder(folder)
    for refused, complaint in [
        (decoded.batch(**BUDGET | {"max_seconds": 0.9}), r"\.flac takes up to .*filter"),
        (decoded.batch(**BUDGET, group_field="audoi"), "did you mean 'audio'"),
        (Pipeline(files).batch(**BUDGET), "add decode_audio"),
        (Pipeline(sources.Mix(files, 1, 9)).map(ops.DecodeAudio()).batch(**BUDGET), "use concat"),
    ]:
        with pytest.raises(SpecError, match=complaint):
            host(refused)
    with pytest.raises(SpecError, match="not both"):
        decoded.batch(**BUDGET, max_tokens=9)


def test_any_workers_and_the_cache_give_the_same_bytes(client, host, folder, decoded):
    own_rates = Pipeline(sources.AudioFolder(folder)).map(ops.DecodeAudio(), ops.CropAudio(0.3))
    for pipeline in (augmented(decoded, folder), own_rates.batch(9)):
        with feedline.local(pipeline, workers=0) as loader:
            expected = [record(loader) for _ in range(2)]
        assert expected[0] != expected[1]
        for name in (host(pipeline), host(pipeline.cache())):
            loader = client.loader(name)
            assert [record(loader) for _ in range(2)] == expected


def test_other_noise_is_other_data(client, host, folder, decoded, tmp_path):
    shutil.copytree(folder, noise := tmp_path / "noise")
    name = host(pipeline := augmented(decoded, noise).on_error("skip"))
    state = client.loader(name).state_dict()
    (noise / "000.flac").write_bytes(encoded(voice(99), format="FLAC"))
    with pytest.raises(DataError, match=r"mix_noise.*cannot use .*noise/000\.flac"):
        list(client.loader(name))
    client.put(name, pipeline, replace=True)
    with pytest.raises(StateError):
        client.loader(name).load_state_dict(state)
    assert len(valid_ids(client.loader(name))) == COUNT


def test_a_bad_file_is_named_or_skipped_on_every_path(client, host, folder, tmp_path):
    for number in range(6):
        data = (folder / f"00{number}.flac").read_bytes()
        write(
            tmp_path / f"{number}.flac", [data[:-9], b"", b"text"][number] if number < 3 else data
        )
    whole = Pipeline(sources.AudioFolder(tmp_path)).map(ops.DecodeAudio())
    with pytest.raises(DataError, match=r"0\.flac.*cut short"):
        list(client.loader(host(whole)))
    cropped = whole.map(ops.CropAudio(0.01))
    for pipeline in (whole.batch(**BUDGET), cropped, cropped.cache()):
        loader = client.loader(host(pipeline.on_error("skip")))
        assert [sorted(by_id(loader)) for _ in range(2)] == [[3, 4, 5]] * 2


@pytest.mark.full
def test_a_posted_recording_stands_for_a_manifests_segment(server, host, folder, waveforms):
    line = {"audio_filepath": str(folder / "000.flac"), "duration": 0.1, "text": "a"}
    manifest = write(folder.parent / "one.jsonl", json.dumps(line))
    name = host(Pipeline(sources.AudioManifest(manifest)).map(ops.DecodeAudio()))
    body = (folder / "001.flac").read_bytes()
    answer = httpx.post(f"{server.url}/v1/pipelines/{name}/apply", content=body, trust_env=False)
    assert frozen(safetensors.numpy.load(answer.content)) == frozen({"audio": waveforms[1]})


def test_rates_that_differ_are_told_of(tmp_path):
    for rate in (8000, 16_000):
        write(tmp_path / f"{rate}.wav", encoded(voice(99), rate))
    pipeline = Pipeline(sources.AudioFolder(tmp_path)).map(ops.DecodeAudio()).batch(2)
    with feedline.local(pipeline, workers=0) as loader, pytest.warns(match="differ in rate"):
        list(loader)


@pytest.mark.full
@pytest.mark.parametrize("format", ["WAV", "FLAC"])
def test_a_crop_or_a_noise_reads_little_of_a_long_recording(tmp_path, format):
    samples = np.random.default_rng(0).integers(1 << 15, size=(1, 8 << 20), dtype=np.int16)
    size = write(tmp_path / "long.wav", encoded(samples, 16_000, format)).stat().st_size
    source = sources.AudioFolder(tmp_path)
    pipeline = Pipeline(source).map(ops.DecodeAudio(), ops.CropAudio(1), ops.MixNoise(source))
    with Server(roots=[tmp_path], workers=1) as server:
        server.client.put("long", pipeline)
        list(loader := server.client.loader("long"))
        workers = psutil.Process(server.process.pid).children(recursive=True)
        before = sum(worker.io_counters().read_chars for worker in workers)
        list(loader)
        assert 0 < sum(w.io_counters().read_chars for w in workers) - before < size / 5
