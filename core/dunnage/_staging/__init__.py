"""The files that enter and leave a container."""
