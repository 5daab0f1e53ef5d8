"""Where the interpreters of common languages load packages from."""

import re
from typing import NamedTuple


class Interpreter(NamedTuple):
    """The package directories of one language.

    Attributes:
        program_pattern: Matches the names of its programs.
        directory_globs: Its package directories, relative to the prefix that the program is installed in, or to `~`.
        variables: The environment variables that list further directories.
        package_glob: Matches the entries of such a directory that each installation or upgrade replaces.
    """

    program_pattern: re.Pattern[str]
    directory_globs: tuple[str, ...]
    variables: tuple[str, ...]
    package_glob: str = "*"


INTERPRETERS = (
    Interpreter(
        re.compile(r"(?:python|pypy)[\d.]*t?"),
        ("lib*/py*/*-packages", "local/lib*/py*/*-packages", "~/.local/lib/py*/site-packages"),
        ("PYTHONPATH",),
        "*-info",  # The mtime of a package's own directory changes when `__pycache__` is created.
    ),
    Interpreter(
        re.compile(r"R|Rscript"),
        ("lib*/R/*library", "local/lib*/R/*library", "~/R/*/*"),
        ("R_LIBS", "R_LIBS_SITE", "R_LIBS_USER"),
    ),
    Interpreter(re.compile(r"node|nodejs"), ("lib/node_modules",), ("NODE_PATH",)),
    Interpreter(re.compile(r"perl[\d.]*"), ("share/perl5", "lib*/perl5/*", "local/share/perl/*"), ("PERL5LIB",)),
    Interpreter(re.compile(r"java"), (), ("CLASSPATH",), "*.jar"),
)
