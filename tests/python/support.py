"""Helpers for the tests of Python tasks."""

import os
from functools import partial

from dunnage_python import python_task

host_task = partial(python_task, image="unused", backend="host", local_logs=False)


def is_process_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def read_log(record):
    return record.log.read_text()
