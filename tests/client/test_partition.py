"""A replica cut off from the trainer mid-epoch, across network namespaces of the test's own."""

import contextlib
import os
import shutil
import subprocess
import sys

import pytest
import xxhash
import yaml

from support.data import training, write
from support.servers import wait_until

pytestmark = pytest.mark.full

# Prints each batch's digest. At step 6 it takes down its link to the first replica, so that
# packets vanish with no reset.
TRAINER = """
import subprocess, sys, xxhash, feedline
for batch in feedline.Client(sys.argv[1:]).loader("train"):
    print(xxhash.xxh3_64_hexdigest(batch["image"].data))
    if batch.step == 6:
        subprocess.run(["ip", "link", "set", "link0", "down"], check=True)
"""


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


@contextlib.contextmanager
def namespace(role):
    ip(f"netns add {(name := f'feedline-{os.getpid()}-{role}')}")
    try:
        yield name
    finally:
        ip(f"netns delete {name}")


@pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("ip"), reason="needs root, and apt-get install iproute2"
)
def test_a_replica_that_is_cut_off_costs_no_batch(photos, tmp_path, client, host):
    spec = write(tmp_path / "train.yaml", yaml.safe_dump(training(photos, batch=1).to_dict()))
    with contextlib.ExitStack() as stack:
        trainer, urls = stack.enter_context(namespace("trainer")), []
        for number in range(2):
            inside, network = stack.enter_context(namespace(f"replica{number}")), f"10.77.{number}"
            ip(f"-n {trainer} link add link{number} type veth peer name link0 netns {inside}")
            for where, link, address in ((trainer, f"link{number}", 1), (inside, "link0", 2)):
                ip(f"-n {where} address add {network}.{address}/24 dev {link}")
                ip(f"-n {where} link set {link} up")
            flags = [
                f"--host={network}.2",
                "--allow-no-token",
                "--workers=1",
                f"--data-root={photos}",
            ]
            command = [
                "ip",
                "netns",
                "exec",
                inside,
                sys.executable,
                "-m",
                "feedline",
                "serve",
                spec,
            ]
            log = tmp_path / f"log{number}"
            with log.open("w") as file:
                server = subprocess.Popen(
                    [*command, *flags, f"--state-dir={tmp_path / inside}"], stderr=file
                )
            stack.enter_context(server)
            stack.callback(server.kill)
            wait_until(lambda log=log: "train: ready" in log.read_text())
            urls.append(f"http://{network}.2:8750")
        command = ["ip", "netns", "exec", trainer, sys.executable, "-c", TRAINER, *urls]
        digests = subprocess.check_output(command, text=True, timeout=120).split()
    undisturbed = client.loader(host(training(photos, batch=1)))
    assert digests == [xxhash.xxh3_64_hexdigest(batch["image"].data) for batch in undisturbed]
