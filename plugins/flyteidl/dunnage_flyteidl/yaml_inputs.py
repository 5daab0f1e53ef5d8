"""Serializes a call's inputs as `inputs.yaml`."""

import re

import yaml

from dunnage import AllInputs

# PyYAML leaves `1e3`, `0o7` and `y` unquoted, and other parsers read those as numbers or booleans.
_SAFE_PLAIN_SCALAR = re.compile(r"(?![yYnN]$)[A-Za-z_/][\w./-]*", re.ASCII)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = None if _SAFE_PLAIN_SCALAR.fullmatch(data) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def write_yaml(inputs: AllInputs) -> tuple[str, bytes]:
    """Return the file name and content for `metadata_format="YAML"`."""
    text = yaml.dump(inputs.data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
    return "inputs.yaml", text.encode()
