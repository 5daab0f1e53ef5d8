"""Read the outputs of a finished container, and persist its files."""
