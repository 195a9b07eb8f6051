"""The list of bad samples."""

import json

from feedline import SkippedSample
from feedline_service.scheduling.bad_samples import BadSamples
from support.data import write, write_numbered


def test_each_is_listed_once_however_many_epochs_and_ranks_meet_it(server, host, tmp_path):
    spec = write_numbered(tmp_path, 10, bad=[3, 4]).batch(2).shuffle().on_error("skip")
    write(tmp_path / 'two\nlines "橋".png', "no picture")
    name = host(spec)
    route = f"/v1/pipelines/{name}/bad-samples"
    assert server.get(route).json() == {"count": 0, "listed": 0, "samples": []}
    told = {}
    for rank in range(2):
        with server.client.loader(name, rank=rank, world_size=2) as loader:
            told |= {bad.id: vars(bad) for _ in range(2) for each in loader for bad in each.skipped}
    broken = {file for file in tmp_path.iterdir() if not file.read_bytes().startswith(b"\x89PNG")}

    listing = server.get(route).json()
    assert listing["count"] == server.client.stats(name)["bad_samples"] == len(broken) == 3
    assert sorted(bad["name"] for bad in listing["samples"]) == sorted(map(str, broken))
    assert {bad["id"]: bad for bad in listing["samples"]} == told
    assert server.get(route, first=1, count=1).json()["samples"] == listing["samples"][1:2]
    file = server.get(route + ".jsonl")
    assert file.headers["content-disposition"].startswith("attachment")
    assert [json.loads(line) for line in file.text.splitlines()] == listing["samples"]


def test_the_count_stays_exact_when_the_list_is_full():
    ids = [5, 1024 + 5, 5, 1 << 40, 0, 1023, 1 << 40, 1024 + 5]
    bad = BadSamples(most_listed=2)
    bad.add(SkippedSample(each, "a name", "decode", "long " * 1000) for each in ids)
    assert (bad.count, [each.id for each in bad.listed]) == (len(set(ids)), ids[:2])
    assert len(bad.listed[0].reason) < 1000
