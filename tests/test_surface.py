"""Plugins and examples use only exported names, all of these are documented, and the core stays small."""

import ast
import importlib
import inspect
import pkgutil
import re
import tomllib
from pathlib import Path

import pytest

import dunnage
from tests import reference

ROOT = Path(__file__).parents[1]
MAX_CORE_LINE_COUNT = 11_000
SOURCES = sorted([*ROOT.glob("plugins/*/dunnage_*/**/*.py"), *ROOT.glob("docs/examples/**/*.py")])
PLUGIN_MODULES = [path.name for path in ROOT.glob("plugins/*/dunnage_*")]
DISTRIBUTIONS = {path.name for path in ROOT.glob("plugins/*")}
MODULES = ["dunnage", *(module.name for module in pkgutil.walk_packages(dunnage.__path__, "dunnage."))]
PUBLIC_MODULES = [name for name in MODULES if "._" not in name]


def list_imports(path):
    """Yield each module that the file at `path` imports, with the name that it takes from it."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and not node.level:
            yield from ((node.module, alias.name) for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)


def is_exported(module, name):
    if "._" in module:
        return False
    return (
        name is None
        or f"{module}.{name}" in PUBLIC_MODULES
        or name in ("__version__", *importlib.import_module(module).__all__)
    )


def test_plugins_import_only_exported_names():
    private_imports = [
        f"{path.relative_to(ROOT)}: {module}.{name}"
        for path in SOURCES
        for module, name in list_imports(path)
        if re.match(r"dunnage(\.|_|$)", module)
        and module.partition(".")[0] not in path.parts
        and not is_exported(module, name)
    ]
    assert private_imports == []


@pytest.mark.parametrize("directory", [ROOT / "core", *sorted(ROOT.glob("plugins/*"))], ids=lambda path: path.name)
def test_package_imports_only_declared_dependencies(directory):
    # That file only re-exports, lazily. A name whose package is missing raises an error that names the package.
    paths = set(directory.glob("dunnage*/**/*.py")) - {ROOT / "core/dunnage/__init__.py"}
    modules = [module for path in paths for module, _ in list_imports(path)]
    imported = {match[1] for module in modules if (match := re.match(r"dunnage[._](\w+)", module))} & DISTRIBUTIONS
    declared = re.findall(r'"dunnage-(\w+)', (directory / "pyproject.toml").read_text())
    assert imported - set(declared) == set()


def test_members_have_version_of_root_package():
    expected = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    texts = [path.read_text() for path in (ROOT / "core/pyproject.toml", *ROOT.glob("plugins/*/pyproject.toml"))]
    versions = re.findall(r'(?m)(?:^version = "|"dunnage-\w+==)([^"]+)', "".join(texts))
    assert {*versions, dunnage.__version__} == {expected}, "run make version"


def test_core_stays_under_line_limit():
    line_count = sum(len(path.read_text().splitlines()) for path in ROOT.glob("core/dunnage/**/*.py"))
    assert line_count < MAX_CORE_LINE_COUNT, "a feature belongs in a plugin unless every call needs it"


@pytest.mark.parametrize("name", PUBLIC_MODULES)
def test_public_module_defines_all_its_exports(name):
    module = importlib.import_module(name)
    assert [export for export in module.__all__ if not hasattr(module, export)] == []


def list_public_objects():
    for module in [*PUBLIC_MODULES, *PLUGIN_MODULES]:
        for name, value in reference.list_exports(importlib.import_module(module)):
            yield f"{module}.{name}", value
            yield from ((f"{module}.{name}.{attribute}", member) for attribute, member in reference.list_members(value))


def is_documented(value):
    """A method may inherit its docstring. A class may not, and may not keep one that `dataclass` generates."""
    text = value.__doc__ if inspect.isclass(value) else inspect.getdoc(value)
    return bool(text) and not text.startswith(f"{getattr(value, '__name__', '')}(")


def test_public_objects_have_docstrings():
    assert [name for name, value in list_public_objects() if not is_documented(value)] == []


def test_api_reference_matches_docstrings():
    stale_pages = [path.name for path, text in reference.render_pages() if path.read_text() != text]
    assert stale_pages == [], "run python -m tests.reference"
