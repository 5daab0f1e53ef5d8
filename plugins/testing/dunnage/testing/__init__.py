"""`fake`, for the tests of programs that call tasks, and conformance suites for the authors of plugins.

The suites are in the modules `backends`, `converters`, `stores` and `transformers`, and need pytest.
"""

import sys

from dunnage.testing._fake import fake

__all__ = ["fake"]

if pytest := sys.modules.get("pytest"):  # so that a failed assertion in a suite shows its values
    pytest.register_assert_rewrite(
        *(f"{__name__}.{name}" for name in ("backends", "converters", "stores", "transformers"))
    )
