"""Collect the outputs of a tool, and return them as Python values."""
