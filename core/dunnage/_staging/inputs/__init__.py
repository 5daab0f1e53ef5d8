"""Plan and fetch the content of a container's input directory."""
