"""Runs each page's examples in order: `yaml` is saved and put, `python` and `sh` are run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.data import PROJECT, write
from support.doc_data import write_doc_data
from support.servers import Server

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^```(yaml|python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def plugins_of(page):
    """Saves each Python example that begins with its file's name."""
    for _, code in EXAMPLE.findall(page.read_text()):
        if named := re.match(r"# (\w+\.py)\n", code):
            yield write(Path(named[1]), code).absolute()


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(write_doc_data(tmp_path))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("no_proxy", "*")
    with Server(*(f"--plugin={file}" for file in plugins_of(page)), roots=[tmp_path]) as server:
        monkeypatch.setenv("FEEDLINE_URL", server.url)
        names = {}
        text = page.read_text().replace("http://127.0.0.1:8750", server.url)
        for language, code in EXAMPLE.findall(text):
            if language == "yaml":
                file = Path(code.splitlines()[0].removeprefix("# "))
                file.write_text(code)
                assert server.client.put(file.stem, file)["status"] == "ready"
                assert next(iter(server.client.loader(file.stem))).valid[0]
            elif language == "python" and not re.match(r"# \w+\.py\n", code):
                exec(compile(code, str(page), "exec"), names)
            elif language == "sh":
                subprocess.run(["sh", "-ec", code], check=True)


def test_the_reference_is_up_to_date():
    page = subprocess.check_output(
        [sys.executable, PROJECT / "docs/make_reference.py", "--print"], text=True
    )
    assert page == (PROJECT / "docs/reference.md").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
