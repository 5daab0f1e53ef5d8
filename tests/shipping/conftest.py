import importlib
import sys
import textwrap

import pytest


@pytest.fixture
def import_files(tmp_path, monkeypatch):
    """Return a function that writes the user's files, and imports and returns the module of the first."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    directories, package_names = [], set()

    def remove_modules():
        for name in list(sys.modules):
            if name.partition(".")[0] in package_names:
                del sys.modules[name]

    def import_files(source, name="pipeline", **sources):
        package_names.update(module_name.partition(".")[0] for module_name in (name, *sources))
        remove_modules()
        directories.append(directory := tmp_path / f"project{len(directories)}")
        for module_name, text in {name: source, **sources}.items():
            path = directory / f"{module_name.replace('.', '/')}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text))
        monkeypatch.syspath_prepend(directory)
        return importlib.import_module(name)

    yield import_files
    remove_modules()
