"""The execution of a call: its steps, scheduling, attempts, logs and record."""
