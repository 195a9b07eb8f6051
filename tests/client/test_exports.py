"""`feedline.ops` and `feedline.sources` export the built-ins by themselves."""

import runpy
from pathlib import Path

import pytest

from feedline import ops, sources
from support import plugin

each_module = pytest.mark.parametrize("module", [ops, sources], ids=["ops", "sources"])


@each_module
def test_the_stubs_are_current(module):
    stub = runpy.run_path(Path(__file__).parents[2] / "client/make_stubs.py")["stub"]
    assert Path(f"{module.__file__}i").read_text() == stub(module), "run `make docs`"


@each_module
def test_nothing_else_is_public(module):
    assert {name for name in vars(module) if not name.startswith("_")} == set(module.__all__)
    assert not {plugin.darken.__name__, plugin.Squares.__name__} & set(module.__all__)


def test_a_new_file_of_specs_is_all_that_it_takes(later):
    code = "from feedline import ops, sources; print(*ops.__all__); print(*sources.__all__)"
    new_ops, new_sources = (set(line.split()) for line in later.python(code).splitlines())
    assert new_ops == {*ops.__all__, "Shrink"}
    assert new_sources == {*sources.__all__, "Lines"}
