"""Declare the member packages as dependencies. They are on no index, so each requirement includes its location."""

import re
import subprocess
import tomllib
from pathlib import Path
from urllib.parse import quote, urlsplit

from setuptools import setup

ROOT = Path(__file__).resolve().parent
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
DEFAULT_MEMBERS = [
    *("core", "backends", "cache", "command", "graphs", "publish", "python", "state", "testing", "types"),
    *("cli", "config", "plan", "terminal", "history"),
    *("docker", "podman", "host", "downloads", "http", "images"),
    *("records", "dataclass", "pydantic", "enum", "datetime", "formats", "flyteidl"),
]
OPTIONAL_MEMBERS = ["dataframe", "objectstore", "kubernetes", "pickle", "apptainer", "slurm", "numpy", "cwl"]
MEMBERS_BY_EXTRA = {name: [name] for name in OPTIONAL_MEMBERS} | {
    "slurm": ["apptainer", "slurm"],
    "all": OPTIONAL_MEMBERS,
}
PIP_CLONE_PATH = re.compile(r"/pip-(req-build-\w{8}|(install|wheel|download)-\w{8}/[^/]+)$")


def run_git(*arguments: str) -> str:
    return subprocess.check_output(["git", "-C", ROOT, *arguments], text=True).strip()


def find_commit_url() -> str | None:
    """Return `git+URL@COMMIT` if `ROOT` is a temporary clone of pip's, whose path would be useless in `pip freeze`.

    A user's clone may have unpushed changes, and uv itself converts paths within its clones to git URLs.
    """
    if not (PIP_CLONE_PATH.search(ROOT.as_posix()) and (ROOT / ".git").exists()):
        return None
    origin = run_git("config", "remote.origin.url")
    if urlsplit(origin).username and not origin.startswith("ssh:"):
        return None  # The credentials in the URL must not be written to the package's metadata.
    return f"git+{quote(origin, safe=':/@%+[]')}@{run_git('rev-parse', 'HEAD')}"


def format_requirement(member: str, commit_url: str | None) -> str:
    subdirectory = "core" if member == "core" else f"plugins/{member}"
    if commit_url:
        return f"dunnage-{member} @ {commit_url}#subdirectory={subdirectory}"
    if (ROOT / subdirectory).is_dir():
        return f"dunnage-{member} @ {(ROOT / subdirectory).as_uri()}"
    # The sdist contains no members. Its wheel is installed with `--find-links` to the members' wheels.
    return f"dunnage-{member}=={VERSION}"


commit_url = find_commit_url()
setup(
    install_requires=[format_requirement(member, commit_url) for member in DEFAULT_MEMBERS],
    extras_require={
        extra: [format_requirement(member, commit_url) for member in members]
        for extra, members in MEMBERS_BY_EXTRA.items()
    },
)
