"""Behind a load balancer, the request that ends a hung pipeline may reach another replica."""

from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from feedline import NotFoundError
from support.data import write_numbered
from support.servers import Server, wait_until

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def replicas(roots):
    flags = ["--plugin=support.hanging", "--sample-timeout=1000"]
    with (
        Server(*flags, roots=roots, workers=1) as first,
        Server(*flags, roots=roots, workers=1, state=first.state) as second,
    ):
        yield first, second


@pytest.fixture
def marks(tmp_path):
    (tmp_path / "marks").mkdir()
    return tmp_path / "marks"


def hung_process(marks):
    return int(wait_until(lambda: next(marks.iterdir(), None)).name)


@pytest.mark.parametrize("how", ["deleted", "replaced"])
def test_its_indexing_ends(replicas, marks, tmp_path, how):
    first, second = replicas
    hangs = {"source": {"type": "hang_in_indexing", "marks": str(marks)}}
    assert first.request("PUT", f"/v1/pipelines/{how}", json=hangs).status_code == 202
    process = hung_process(marks)
    if how == "deleted":
        second.client.delete(how)
    else:
        second.request(
            "PUT",
            f"/v1/pipelines/{how}?replace=true",
            json=write_numbered(tmp_path / "small", 3).to_dict(),
        )
    wait_until(lambda: not psutil.pid_exists(process))
    for server in replicas:
        if how == "deleted":
            assert server.get(f"/v1/pipelines/{how}").status_code == 404
        else:
            assert server.client.loader(how).describe()["samples"] == 3


def test_its_op_ends(replicas, marks, tmp_path):
    first, second = replicas
    spec = write_numbered(tmp_path / "small", 3).to_dict()
    spec["transforms"] += [{"op": "hang_in_op", "marks": str(marks)}]
    first.client.put("op", spec)
    with ThreadPoolExecutor() as trainers, first.client.loader("op") as loader:
        run = trainers.submit(list, loader)
        process = hung_process(marks)
        second.client.delete("op")
        assert type(run.exception(30)) is NotFoundError
    wait_until(lambda: not psutil.pid_exists(process))


def test_two_replacements_with_one_spec_do_not_end_each_other(replicas, tmp_path):
    small = write_numbered(tmp_path / "small", 3)
    with ThreadPoolExecutor() as users:
        first = users.submit(replicas[0].client.put, "alike", small, replace=True)
        wait_until(lambda: replicas[1].get("/v1/pipelines/alike").status_code == 200)
        assert replicas[1].client.put("alike", small, replace=True)["samples"] == 3
        assert first.result()["samples"] == 3
