"""The code that runs in the container. It supports Python 3.10, and uses only the standard library.

It is shipped as the package `_dunnage`, so its modules import each other by relative names.
"""
