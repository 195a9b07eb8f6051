"""What users stored with a release goes on working.

Each archive in released/ was made by the release that it is named for, and is never remade. It
holds small data, a state folder, and for each pipeline its spec, a checkpoint, and the digest of
the six batches that followed. From 0.1.0-7761469 on, it also has each pipeline's fingerprint and
the `fields` of its description.

To make an archive, run the release itself, from a clean clone with an environment of its own:

1. Write a few kilobytes of made-up data into data/.
2. Start a `Server` as the test below does, and put each spec, with relative paths. Keep to what
   gives the same bytes with any library and CPU: PNG, crops and flips, but no JPEG and no resizing.
3. Take a loader to the middle of an epoch, with fewer than six batches left. Under the pipeline's
   name in runs.json, store the `spec`, the loader's `state_dict()` as `checkpoint`, `digest_of` its
   next six batches as `next`, and the description's `fingerprint` and `fields`.
4. Stop the server. Pack data/, state/pipelines/, state/indexes/ and runs.json, with no owner. The
   rest of the state folder holds only for the place where it was made.
"""

import hashlib
import json
import os
import shutil
from itertools import islice
from pathlib import Path

import pytest

from support.data import record
from support.servers import Server
from support.tiers import full, kept_processes

*SMALLER, LARGEST = sorted(Path(__file__).parent.glob("released/*.tar.gz"), key=os.path.getsize)


def digest_of(batches):
    return hashlib.sha256(repr(record(batches)).encode()).hexdigest()


def lasting_parts(fingerprint):
    """`kernels` follows the libraries' versions, and a new index may add a checksum to `data`."""
    data, transforms, _ = fingerprint.split("-")
    return {"data": data[:16], "transforms": transforms}


@pytest.mark.filterwarnings("ignore:the state was saved with other kernels")
@pytest.mark.parametrize("archive", [*map(full, SMALLER), LARGEST], ids=lambda file: file.name)
def test_state_folders_specs_and_checkpoints_still_work(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path, filter="data")
    runs = json.loads((tmp_path / "runs.json").read_text())
    with Server(
        "--plugin=support.plugin",
        roots=[tmp_path / "data"],
        state=tmp_path / "state",
        prelude=kept_processes(),
    ) as server:
        assert [pipeline["name"] for pipeline in server.client.pipelines()] == sorted(runs)
        for name, run in runs.items():
            server.client.put(f"{name}-anew", run["spec"])
            for each in (name, f"{name}-anew"):
                if "fingerprint" in run:
                    now = server.client.describe(each)
                    assert lasting_parts(now["fingerprint"]) == lasting_parts(run["fingerprint"]), (
                        each
                    )
                    assert list(now["fields"].items()) == list(run["fields"].items()), each
                loader = server.client.loader(each)
                loader.load_state_dict(run["checkpoint"])
                assert digest_of(islice(loader.forever(), 6)) == run["next"], each
        assert "damaged" not in server.log  # Or a stored index would pass by being built again.
