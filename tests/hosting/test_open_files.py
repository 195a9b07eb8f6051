"""Each file of an open index takes descriptors, in the trainer's process too."""

import subprocess
import sys

import pytest

from support.data import write

READS_A_CONCAT = """
import resource, sys
import feedline
resource.setrlimit(resource.RLIMIT_NOFILE, (128, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
source = feedline.sources.Concat([feedline.sources.Text(sys.argv[1])] * 30)
with feedline.local(feedline.Pipeline(source).batch(30), workers=1) as loader:
    print(*next(iter(loader))["text"], sep="")
"""


@pytest.mark.full
def test_a_local_loader_opens_more_of_them_than_the_soft_limit_allows(tmp_path):
    command = [sys.executable, "-c", READS_A_CONCAT, write(tmp_path / "line.txt", "a")]
    assert subprocess.check_output(command, text=True, timeout=120).strip() == 30 * "a"
