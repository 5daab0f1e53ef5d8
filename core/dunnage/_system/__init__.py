"""Operating system services: the home directory, scratch paths, locks, threads, and cleanup after a dead process."""
