import itertools
import os

import pytest
from hypothesis import HealthCheck, settings

from support.data import REFERENCE_DATA, write_photos
from support.released import released  # noqa: F401
from support.servers import Server

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
_numbers = itertools.count()


def pytest_addoption(parser):
    parser.addoption("--fail-on-skip", action="store_true", help="a skipped test fails the run")


def pytest_sessionfinish(session):
    skipped = session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped")
    if skipped and session.config.getoption("--fail-on-skip"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session", autouse=True)
def _no_outside_settings():
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("FEEDLINE_", "SLURM_")) or name.endswith(("RANK", "WORLD_SIZE")):
                patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def roots(tmp_path_factory):
    return [tmp_path_factory.getbasetemp(), *filter(os.path.isdir, [REFERENCE_DATA])]


@pytest.fixture(scope="session")
def server(roots):
    with Server("--plugin=support.plugin", roots=roots) as running:
        yield running


@pytest.fixture(scope="session")
def client(server):
    return server.client


@pytest.fixture(scope="session")
def host(client):
    """Puts a pipeline on the shared server, and returns its name."""

    def put(pipeline):
        return client.put(f"pipeline-{next(_numbers)}", pipeline)["name"]

    return put


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), 37)
