"""What users stored with a release goes on working.

Each archive in released/ was made by the release that it is named for, and is never remade. It
holds small data, a state folder, and for each pipeline its spec, a checkpoint, and the digest of
the six batches that followed.
"""

import hashlib
import json
import shutil
from itertools import islice
from pathlib import Path

import pytest

from support.data import record
from support.servers import Server


def digest_of(batches):
    return hashlib.sha256(repr(record(batches)).encode()).hexdigest()


@pytest.mark.filterwarnings("ignore:the state was saved with other kernels")
@pytest.mark.parametrize(
    "archive", sorted(Path(__file__).parent.glob("released/*.tar.gz")), ids=lambda file: file.name
)
def test_state_folders_specs_and_checkpoints_still_work(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path, filter="data")
    runs = json.loads((tmp_path / "runs.json").read_text())
    with Server(
        "--plugin=support.plugin", roots=[tmp_path / "data"], state=tmp_path / "state"
    ) as server:
        assert [pipeline["name"] for pipeline in server.client.pipelines()] == sorted(runs)
        for name, run in runs.items():
            server.client.put(f"{name}-anew", run["spec"])
            for each in (name, f"{name}-anew"):
                loader = server.client.loader(each)
                loader.load_state_dict(run["checkpoint"])
                assert digest_of(islice(loader.forever(), 6)) == run["next"], each
