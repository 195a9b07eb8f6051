"""Installs in new environments, outside the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

import feedline
from support.data import PROJECT, training
from support.tiers import library, program

pytestmark = pytest.mark.timeout(900)


def run(*command, cwd=None, check=True, **env):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"} | env
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0 or not check, result.stderr
    return result.stdout + result.stderr


def install(folder, requirement, **env):
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    run(*pip, "install", "--no-compile", requirement, **env)
    return folder / "bin"


@pytest.fixture
def clone(tmp_path):
    """The working tree as a repository of its own, with nothing built."""
    program("git")
    ignored = shutil.ignore_patterns(".*", "build", "*.so", "*.egg-info", "feedline-demo")
    folder = shutil.copytree(PROJECT, tmp_path / "clone", ignore=ignored)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    run(
        "git",
        "-c",
        "user.name=-",
        "-c",
        "user.email=-@example.com",
        "commit",
        "-m",
        "-",
        cwd=folder,
    )
    return folder


@pytest.mark.full
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_service_runs_the_demo(clone, tmp_path, client, origin):
    if origin == "wheel":
        library("build.env")
        run(sys.executable, "-m", "build", clone)  # By way of the source distribution.
        requirement = f"{next(clone.glob('dist/*.whl'))}[service]"
    else:
        requirement = f"feedline[service] @ git+file://{clone}"
    programs = install(tmp_path / "env", requirement)
    shutil.rmtree(clone)
    said = run(programs / "feedline", "demo", cwd=tmp_path)
    assert "images/s, in float32 batches of [32, 3, 224, 224]" in said
    assert (tmp_path / "feedline-demo/contact-sheet.png").exists()
    built_here = client.info()["fast_paths"]["cropped_jpeg_decoding"]["enabled"]
    assert ("cropped_jpeg_decoding is off" not in said) == built_here


@pytest.mark.full
def test_the_thin_client_installs_with_no_compiler_and_streams(
    clone, tmp_path, server, host, photos
):
    programs = install(tmp_path / "env", str(clone), CC="/no/compiler")
    name = host(training(photos))
    code = f"import feedline; print(sum(len(b.ids) for b in feedline.Client().loader({name!r})))"
    assert run(programs / "python", "-c", code, FEEDLINE_URL=server.url).strip() == "37"
    assert '".[service]"' in run(programs / "feedline", "serve", cwd=tmp_path, check=False)


def test_importing_the_client_brings_in_nothing_heavy():
    modules = run(sys.executable, "-c", "import sys, feedline; print(*sys.modules)").split()
    assert not {"cv2", "PIL", "fastapi", "torch", "feedline_service"} & set(modules)


def test_the_public_surface_is_deliberate():
    public = {name for name in vars(feedline) if not name.startswith("_")}
    assert public - {"torch"} == set(feedline.__all__)  # That is there once it has been imported.
