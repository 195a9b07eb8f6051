"""Servers of different releases share a state folder."""

import json
import shutil

import pytest

from feedline import ConflictError, FeedlineError, Pipeline, StateError, sources
from feedline_service.execution.verifying import index_name
from feedline_service.storage.index import name_by_content
from support.data import record, write, write_numbered
from support.servers import Server


def edit(file, into=None, **changes):
    return write(into or file, json.dumps(json.loads(file.read_text()) | changes))


def contents(files):
    return {file: file.read_bytes() for file in files}


def values(server, name):
    return [batch["image"].max() for batch in server.client.loader(name)]


def add_what_may_come(state):
    """Beside the pipeline p. Gives the files, and what each new pipeline should be refused with."""
    stored = state / "pipelines/p.json"
    known = json.loads(stored.read_text())
    spec, index = known["spec"], state / "indexes" / known["index"]
    later = shutil.copytree(index, state / "indexes/later")
    records = {
        "version": ({"version": 99}, "version 99; upgrade"),
        "key": ({"owner": "me"}, "owner"),
        "op": ({"spec": spec | {"transforms": [{"op": "teleport"}]}}, "unknown op 'teleport'"),
        "setting": ({"spec": spec | {"warp": 9}}, "warp"),
        "index": ({"index": "later"}, "version 99; upgrade"),
    }
    folders = (".", "pipelines", "scans", "indexes", "notices", "cache")
    files = [
        edit(later / "index.json", version=99, shards=[]),
        *(edit(stored, stored.with_stem(name), **new) for name, (new, _) in records.items()),
        *(write(state / part / new, "new") for part in folders for new in ("x.new", "new/x.json")),
        write(state / "notices/p", json.dumps({"version": 2, "notice": {"error": "misread"}})),
    ]
    return files, {name: reason for name, (_, reason) in records.items()}


def check_it_keeps_to_what_it_knows(server, pipeline):
    files, refused = add_what_may_come(server.state)
    before = contents(files)
    described = {each["name"]: each for each in server.client.pipelines()}
    assert set(described) == {"p", *refused}
    assert (described["p"]["status"], "error" in described["p"]) == ("ready", False)
    assert values(server, "p") == values(server, "p") == [0, 1, 2]
    for name, reason in refused.items():
        assert described[name]["status"] == "failed"
        with pytest.raises(FeedlineError, match=reason):
            values(server, name)
        with pytest.raises(ConflictError):
            server.client.put(name, pipeline)
    assert contents(files) == before

    # Only a caller's own word takes a newer server's pipeline away.
    server.client.put("version", pipeline, replace=True)
    server.client.delete("index")
    assert values(server, "version") == [0, 1, 2]
    changed = {
        file.name for file in files if not file.exists() or file.read_bytes() != before[file]
    }
    assert changed == {"version.json", "index.json"}
    assert (server.state / "indexes/later/index.json").exists()


def test_a_server_refuses_what_is_newer_and_leaves_it_alone(tmp_path):
    pipeline = write_numbered(tmp_path / "data", 3).cache()
    with Server(roots=[tmp_path], workers=1) as server:
        index = server.client.put("p", pipeline) and next(server.state.glob("indexes/*"))
        check_it_keeps_to_what_it_knows(server, pipeline)

        # Even what breaks the rule, with a new form under the old version, harms only itself.
        odd = shutil.copytree(index, index.with_name("odd"))
        edit(odd / "index.json", shards=[])
        odd = odd.rename(odd.with_name(index_name(name_by_content(odd), odd)))
        edit(server.state / "pipelines/p.json", server.state / "pipelines/odd.json", index=odd.name)
        for notice in ([1], {"progress": 1, "unit": "bytes"}):
            write(server.state / "notices/p", json.dumps({"version": 1, "notice": notice}))
            described = {each["name"]: each for each in server.client.pipelines()}
            assert "error" not in described["p"]
            assert "cannot open the index" in described["odd"]["error"]["detail"]


@pytest.mark.full
@pytest.mark.parametrize("newer", ["record", "index"])
def test_a_spec_file_is_scanned_anew_beside_a_newer_servers_scan(tmp_path, newer):
    pipeline = write_numbered(tmp_path / "data", 2)
    spec = write(tmp_path / "given.json", json.dumps(pipeline.to_dict()))
    with Server(spec, roots=[tmp_path], workers=1) as server:
        (scan,), (index,) = server.state.glob("scans/*"), server.state.glob("indexes/*/index.json")
        edit(scan if newer == "record" else index, version=99)
        theirs = contents([scan, index])
        for count in (3, 4):  # Its own scan is kept too, so the second restart sees no more.
            write_numbered(tmp_path / "data", count)
            server.restart()
            assert values(server, "given") == [0, 1, 2]
        assert server.client.put("p", pipeline)["samples"] == 4
        assert contents(theirs) == theirs


@pytest.mark.full
def test_the_release_refuses_what_is_newer_and_leaves_it_alone(released, tmp_path):
    pipeline = write_numbered(tmp_path / "data", 3).cache()
    with released.server(roots=[tmp_path], workers=1) as server:
        server.client.put("p", pipeline)
        check_it_keeps_to_what_it_knows(server, pipeline)


@pytest.mark.full
@pytest.mark.parametrize("first", ["the release", "today's"])
def test_the_release_and_todays_server_serve_each_others_pipelines(released, tmp_path, first):
    starts = (released.server, Server)[:: 1 if first == "the release" else -1]
    pipeline = write_numbered(tmp_path / "data", 5).cache().shuffle()
    spec = write(tmp_path / "given.json", json.dumps(pipeline.to_dict()))
    settings = {"roots": [tmp_path], "state": tmp_path / "state", "workers": 1}
    with starts[0](spec, **settings) as one:
        write_numbered(tmp_path / "data", 6)
        with starts[1](spec, **settings) as two:
            assert sorted(values(two, "given")) == list(range(5))  # From the other's scan.
            grouped = pipeline.batch(2, group_by="aspect")
            one.client.put("p", grouped)
            assert record(two.client.loader("p")) == record(one.client.loader("p"))
            with pytest.raises(ConflictError):
                two.client.put("p", pipeline)
            two.client.put("p", pipeline, replace=True)
            assert one.client.describe("p")["spec"] == pipeline.to_dict()
            one.client.delete("p")
            assert [each["name"] for each in two.client.pipelines()] == ["given"]


@pytest.mark.full
def test_data_that_the_release_misread_is_refused_to_its_states_and_servers(released, tmp_path):
    def table(name, rows):
        return Pipeline(sources.Csv(write(tmp_path / name, f"text,stars\n{rows}"))).batch(1)

    tables = {"sound": table("a.csv", "a,1\nb,2\n"), "misread": table("b.csv", '" a ",1\nb,2\n')}
    settings = {"roots": [tmp_path], "state": tmp_path / "state", "workers": 1}
    with released.server(**settings) as old, Server(**settings) as new:
        states = {}
        for name, pipeline in tables.items():
            old.client.put(name, pipeline)
            states[name] = old.client.loader(name).state_dict()
            new.client.loader(name).load_state_dict(states[name])  # Its index is kept.
            new.client.put(name, pipeline, replace=True)
        assert new.client.describe("sound")["fingerprint"] == states["sound"]["fingerprint"]
        assert record(old.client.loader("sound")) == record(new.client.loader("sound"))
        with pytest.raises(StateError, match="CSV texts keep the spaces within their quotes"):
            new.client.loader("misread").load_state_dict(states["misread"])
        with pytest.raises(FeedlineError, match="upgrade Feedline"):
            old.client.loader("misread")
