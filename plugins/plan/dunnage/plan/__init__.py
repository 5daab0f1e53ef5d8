"""The command `dunnage plan`. It runs a script with a subclass of the core's `Call` that has no side effects."""

__all__: list[str] = []
