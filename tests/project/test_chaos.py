import subprocess
import sys

import pytest

from support.data import PROJECT

pytestmark = pytest.mark.full


def test_one_fault_of_each_kind_and_a_few_more_change_no_byte():
    command = [sys.executable, PROJECT / "benchmarks/chaos.py", "--faults=14"]
    assert "14 faults; all" in subprocess.check_output(command, text=True)
