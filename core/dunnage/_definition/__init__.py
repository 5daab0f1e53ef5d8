"""The parts of a task's definition: its interface, options, policies, resources, secrets and image."""
