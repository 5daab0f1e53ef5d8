"""The type engine, the base class of transformers, type hints and literals."""
