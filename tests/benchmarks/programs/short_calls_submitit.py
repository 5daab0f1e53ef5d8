"""The same work as short_calls.py, as one job array: short_calls_submitit.py COMMAND COUNT"""

import subprocess
import sys
from functools import partial

import submitit

executor = submitit.SlurmExecutor("logs")
executor.update_parameters(time=10, array_parallelism=100)
commands = [f"{sys.argv[1]} {n}" for n in range(int(sys.argv[2]))]
for job in executor.map_array(partial(subprocess.check_call, shell=True), commands):
    job.result()
