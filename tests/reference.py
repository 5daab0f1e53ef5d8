"""Write the API reference from the docstrings: python -m tests.reference"""

import importlib
import inspect
import re
from functools import cached_property
from pathlib import Path
from types import FunctionType

DIRECTORY = Path(__file__).parents[1] / "docs/reference"
ROUTINES = (FunctionType, classmethod, staticmethod, property, cached_property)
INTRODUCTION = """This page is generated from the docstrings by `python -m tests.reference`.
`help()` shows the same with types. The names on it are
[stable](../how-to/plugins.md#what-a-plugin-may-import).
"""

# The names of each module that a page has. None selects all that the module exports.
PAGES = {
    ("api.md", "Python API"): {
        "dunnage": None,
        "dunnage.errors": None,
        "dunnage.runtime": "prune_cache PruneResult registry_uri shutdown",
        "dunnage.testing": None,
        "dunnage_history": """explain_call Explanation get_call Lineage LineageFile LineageStep list_calls RecordedCall
            RecordedFile trace_lineage""",
        "dunnage_formats": "Csv JsonLines Toml Tsv Yaml",
    },
    ("plugin-api.md", "Plugin API"): {
        "dunnage.plugins": "Priority",
        "dunnage.hookspecs": "OptionSpec",
        "dunnage.backends": """Backend Bind Capacity Command compute_portable_id current_owner DiskMonitor Handle
            ImageBuilder ImageMonitor Monitor Outcome OutputLimit plan_mounts ProcessBackend Request ResolvedImage
            Source Stream Workspace""",
        "dunnage.backends.archives": "pack unpack",
        "dunnage.backends.engine": "ContainerSpec Engine EngineBackend EngineError",
        "dunnage.command": "CommandTemplate",
        "dunnage.storage": "Entry get_home Reference Store",
        "dunnage.types": "ContainerForm make_mismatch_error",
        "dunnage.types.hints": "get_base_type get_field_hints",
        "dunnage_records": "Field RecordTransformer",
        "dunnage_state": "Database hold_lock",
    },
}
# Dunnage's own packages share these, and they are not part of the API.
INTERNAL_NAMES = frozenset(
    """get_stream strip_escapes suggest_name to_seconds Flag.format_flag Flag.is_attached ImageStep.create
    ImageStep.reject_credentials NativeInterface.check_complete NativeInterface.check_names NativeInterface.pack_outputs
    Offer.load Offer.may_match Options.apply_sandbox Options.cache_key Options.container_key Options.get_non_defaults
    Options.list_backend_options Options.parse Options.plugins Plugins.find_offer Plugins.format_load_errors
    Plugins.list_names Plugins.list_offers Plugins.load_by_name Plugins.load_by_type Plugins.load_default
    Plugins.with_registrations Resources.template_values Resources.with_more_memory RetryStrategy.should_retry
    Dir.lazy_content File.lazy_content DataFrame.lazy_content Reference.lazy_content
    Sidecars.find_paths Sidecars.list_names TypeTransformer.make_class_error
    TypeTransformer.may_contain_files""".split()  # noqa: SIM905
)


def list_exports(module):
    """Yield the name and the value of each class and function of Dunnage's own in `module.__all__`."""
    for name in sorted(getattr(module, "__all__", ()), key=str.casefold):
        value = getattr(module, name)
        if (inspect.isclass(value) or inspect.isfunction(value)) and value.__module__.startswith("dunnage"):
            yield name, value


def list_members(cls):
    """Yield the name and the value of each public method and property that `cls` defines."""
    for name, value in vars(cls).items() if inspect.isclass(cls) else ():
        if isinstance(value, ROUTINES) and not name.startswith(("_", "test_")):
            yield name, getattr(cls, name)


def format_parameters(value):
    if not callable(value) or (inspect.isclass(value) and not inspect.isfunction(value.__init__)):
        return ""
    parameters = inspect.signature(value).parameters.values()
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters if parameter.name != "self"]
    return re.sub(r"=<.*?>(?=[,)])", "=...", str(inspect.Signature(bare)))


def format_docstring(docstring):
    """Convert the entries under `Attributes:`, `Args:` and `Raises:` to a Markdown list."""
    text = re.sub(r"\n {8}", " ", re.sub(r"(?m)^(Attributes|Args|Raises):\n", "", docstring))
    return re.sub(r"(?m)^ {4}(\w+): ", r"- `\1`: ", text)


def render_section(name, value):
    yield f"### `{name}{format_parameters(value) if name != 'Options' else ''}`\n"
    yield f"{format_docstring(inspect.getdoc(value))}\n"
    for member_name, member in list_members(value):
        if f"{name}.{member_name}" not in INTERNAL_NAMES:
            yield f"`.{member_name}{format_parameters(member)}`: {' '.join(inspect.getdoc(member).split())}\n"


def render_pages():
    """Yield the path and the text of each page."""
    for (file_name, title), modules in PAGES.items():
        parts = [f"# {title}\n", INTRODUCTION]
        for module, names in modules.items():
            exports = dict(list_exports(importlib.import_module(module)))
            parts.append(f"## {module}\n")
            for name in names.split() if names else exports:
                parts += render_section(name, exports[name]) if name not in INTERNAL_NAMES else ()
        yield DIRECTORY / file_name, "\n".join(parts)


if __name__ == "__main__":
    for path, text in render_pages():
        path.write_text(text)
