# The same work as short_calls.py. The variable COMMAND has the container's command line.
import os

rule all:
    input: [f"results/{n}" for n in range(config["count"])]

rule write_index:
    output: "results/{n}"
    shell: os.environ["COMMAND"] + " {wildcards.n}"
