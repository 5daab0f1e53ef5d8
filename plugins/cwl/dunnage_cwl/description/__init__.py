"""Read, validate and normalize the description of a tool."""
