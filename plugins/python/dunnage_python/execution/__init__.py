"""The caller's side of running a Python task: cold containers, workers and batches."""
