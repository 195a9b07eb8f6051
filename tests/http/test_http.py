"""The routes, and what the server remembers."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from feedline import Client, ConflictError, NotFoundError, SpecError, UnavailableError, ops
from support.data import encode, picture, training, write, write_photos
from support.servers import Server, wait_until

SLOW_SCANS = """
import sys, time
def hook(event, args):
    if event == "os.scandir" and "slow" in str(args):
        time.sleep(1.2)
sys.addaudithook(hook)
"""


def test_a_pipelines_life_over_rest(server, tmp_path):
    spec, path = training(write_photos(tmp_path, 4)).to_dict(), "/v1/pipelines/life"
    assert server.request("PUT", path, content=yaml.safe_dump(spec)).status_code in (201, 202)
    described = server.client.put("life", spec)
    assert (described["status"], described["samples"], described["spec"]) == ("ready", 4, spec)
    assert described["fields"]["image"] == {
        "kind": "image", "dtype": "float32", "shape": [3, 32, 32], "layout": "chw"
    }  # fmt: skip
    assert described in server.get("/v1/pipelines").json()["pipelines"]

    write(tmp_path / "class0/new.jpg", encode(picture(9, 9)))
    again = server.request("PUT", path, json=spec)
    assert (again.status_code, again.json()) == (200, described)
    with pytest.raises(ConflictError, match="replace=True"):
        server.client.put("life", spec | {"seed": 1})
    assert server.client.put("life", spec, replace=True)["samples"] == 5

    assert server.request("DELETE", path).status_code == 204
    assert server.get(path).status_code == 404


def test_every_rank_may_put_at_once(client, photos):
    with ThreadPoolExecutor(8) as ranks:
        answers = list(ranks.map(lambda _: client.put("by-all", training(photos)), range(8)))
    assert answers == [client.describe("by-all")] * 8


@pytest.mark.full
def test_a_long_index_answers_202_and_a_failed_replacement_keeps_the_old_version(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    write_photos(root / "slow", 4, classes=2)
    with Server(roots=[root], prelude=SLOW_SCANS) as server:
        answer = server.request("PUT", "/v1/pipelines/p", json=training("slow").to_dict())
        assert (answer.status_code, answer.json()["status"]) == (202, "indexing")
        busy = server.get("/v1/pipelines/p/stream")
        assert (busy.status_code, busy.headers["retry-after"]) == (503, "1")
        wait_until(lambda: server.client.describe("p").get("progress") == 2)
        assert len(server.client.loader("p")) == 1

        with pytest.raises(SpecError, match="CHW already"):
            server.client.put("p", training("slow").map(ops.HwcToChw()), replace=True)
        assert len(list(server.client.loader("p"))) == 1


@pytest.mark.parametrize(
    ("path", "status", "says"),
    [
        ("/v1/pipelines/knwon", 404, "no pipeline 'knwon'; did you mean 'known'"),
        ("/v1/pipelines/known/batches/5", 404, "no step 5"),
        ("/v1/pipelines/known/batches/-1", 400, "step"),
        ("/v1/pipelines/known/stream?rank=2&world_size=2", 400, "rank 2"),
        ("/v1/pipelines/known/stream?batch_size=0", 400, "batch_size"),
        ("/v1/pipelines/known/stream?epcoh=1", 400, "epcoh"),
        ("/v1/pipelines/known/stream?fingerprint=old", 409, "gone"),
        ("/v1/nothing", 404, "/v1/nothing"),
    ],
)
def test_errors_are_problem_details(server, photos, path, status, says):
    server.client.put("known", training(photos))
    answer = server.request("GET", path)
    assert answer.headers["content-type"] == "application/problem+json"
    assert (answer.status_code, answer.json()["status"]) == (status, status)
    assert says in answer.json()["detail"]


def test_the_client_names_an_unknown_pipeline_and_an_unreachable_server(client):
    with pytest.raises(NotFoundError, match="no pipeline 'nope'"):
        client.loader("nope")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(UnavailableError, match=f"cannot reach {url}.*feedline serve"):
            Client(url).loader("train")


def test_the_server_describes_itself(server):
    assert server.get("/healthz").status_code == 200
    assert server.client.info()["workers"] == 2
    assert server.get("/v1/ops").json()["ops"]["resize"]["required"] == ["op", "size"]
    routes = server.get("/openapi.json").json()["paths"]
    parameters = routes["/v1/pipelines/{name}/stream"]["get"]["parameters"]
    assert {"epoch", "rank", "offset", "fingerprint"} < {each["name"] for each in parameters}
    assets = re.findall(r'(?:src|href)="([^"]+)"', server.get("/docs").text)
    assert assets
    assert all(asset.startswith("/") and server.get(asset).is_success for asset in assets)


@pytest.mark.full
def test_a_restart_keeps_what_was_put_and_scans_nothing_again(tmp_path):
    write_photos(tmp_path / "images", 6)
    write(tmp_path / "specs/from-yaml.YML", yaml.safe_dump(training("images").to_dict()))
    write(tmp_path / "specs/from-json.json", json.dumps(training("images").to_dict()))
    with Server(tmp_path / "specs", roots=[tmp_path]) as server:
        server.client.put("kept", training("images"))
        server.client.put("deleted", training("images"))
        server.client.delete("deleted")
        (tmp_path / "specs/from-json.json").unlink()
        assert len(server.client.pipelines()) == 3
        write(tmp_path / "images/class0/new.jpg", encode(picture(9, 9)))
        server.restart()
        found = {each["name"]: each["samples"] for each in server.client.pipelines()}
        assert found == {"from-yaml": 6, "kept": 6}
        assert "images/class0 has changed since it was indexed" in server.log


@pytest.mark.full
def test_a_stored_pipeline_that_cannot_be_opened_is_kept_and_explained(photos, roots):
    with Server(roots=roots) as server:
        server.client.put("train", training(photos))
        stored = server.state / "pipelines/train.json"
        original = stored.read_text()
        stored.write_text(json.dumps(json.loads(original) | {"version": 99}))
        server.restart()
        assert "upgrade" in server.client.describe("train")["error"]["detail"]
        with pytest.raises(ConflictError):
            server.client.put("train", training(photos, size=9))
        stored.write_text(original)
        assert server.client.describe("train")["status"] == "ready"
