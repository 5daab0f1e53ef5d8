"""The environment variables that a command inherits when its cache key must cover them."""

import os
from collections.abc import Iterable

# These select the programs, libraries and locale that a command uses. None is specific to a login session.
KEYED_VARIABLES = (
    *("PATH", "HOME", "USER", "LOGNAME", "TZ", "LANG", "LANGUAGE"),
    *("LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC", "LC_TIME"),
    *("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "CONDA_PREFIX", "VIRTUAL_ENV", "PYTHONHOME", "PYTHONPATH"),
    *("JAVA_HOME", "CLASSPATH", "NODE_PATH", "PERL5LIB", "R_HOME", "R_LIBS", "R_LIBS_SITE", "R_LIBS_USER"),
)
# These select a scratch directory, a device or a network route, and may differ between logins and batch jobs.
UNKEYED_VARIABLES = (
    *("TMPDIR", "CUDA_VISIBLE_DEVICES", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
)


def read_variables(names: Iterable[str]) -> dict[str, str]:
    """Return the value of each of `names` that is set in this process."""
    return {name: value for name in names if (value := os.environ.get(name)) is not None}
