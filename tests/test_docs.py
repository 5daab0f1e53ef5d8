"""The manual's code runs, and its examples produce the documented output."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from dunnage import Plugins, TypeEngine
from tests.support.indexes import provide_debian

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "docs/examples"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def get_page_id(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if PYTHON_BLOCK.search(page.read_text())], ids=get_page_id)
def test_page_code_runs_without_error(page, engines, tmp_path, monkeypatch):
    """The assertions are in the page's code blocks."""
    monkeypatch.chdir(tmp_path)
    if any("debian" in block for block in PYTHON_BLOCK.findall(page.read_text())):
        provide_debian(engines, "docker")
    for registry in (TypeEngine, Plugins):  # a page may register types
        monkeypatch.setattr(registry, "_default", None)
    code = "\n".join(PYTHON_BLOCK.findall(page.read_text()))
    (tmp_path / "page.py").write_text(code)
    (tmp_path / "docs").symlink_to(ROOT / "docs")  # The README's code runs in a clone.
    runpy.run_path("page.py", run_name="page")


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_page_links_resolve(page):
    """This checks the links as a repository browser resolves them. `make docs` checks those of the site."""
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    links = [link.partition("#") for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose)]
    targets = [(page.parent / (path or page.name), anchor) for path, _, anchor in links]
    assert [(path, anchor) for path, anchor in targets if not is_valid_target(path, anchor)] == []


def is_valid_target(path, anchor):
    headings = re.findall(r"(?m)^#+ (.*)", path.read_text()) if anchor and path.exists() else []
    anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return anchor in anchors if anchor else path.exists()


def test_site_navigation_lists_every_page():
    listed_pages = re.findall(r'"([\w/-]+\.md)"', (ROOT / "zensical.toml").read_text())
    assert {ROOT / "docs" / name for name in listed_pages} == set(ROOT.glob("docs/**/*.md"))


def run_example(name, *arguments, **environment):
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.check_output(command, text=True, env=os.environ | environment).splitlines()


def test_count_lines_with_docker_prints_backend_and_count(engines):
    expected = sum(bool(re.search(r"(?i)\bwork\b", line)) for line in (ROOT / "LICENSE").read_text().splitlines())
    [line] = run_example("count_lines.py", ROOT / "LICENSE")
    assert line.startswith(f"Ran on docker: {expected} lines match")


def test_count_lines_without_engine_falls_back_to_host(tmp_path):
    missing_socket = f"unix://{tmp_path}/none.sock"
    lines = run_example(
        "count_lines.py", ROOT / "LICENSE", "zebra", DOCKER_HOST=missing_socket, CONTAINER_HOST=missing_socket
    )
    assert [line.partition(":")[0] for line in lines] == ["Skipped docker", "Skipped podman", "Ran on host"]
    assert "0 lines match" in lines[-1]
