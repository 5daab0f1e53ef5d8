# The same work as shared_hits.py. A job that runs, and so is not a hit, appends a line to the file `runs`.
rule all:
    input: [local(f"results/{n}.txt") for n in range(config["count"])]

rule write_numbers:
    output: local("results/{n}.txt")
    params: n=lambda wildcards: wildcards.n
    cache: True
    shell: "seq {params.n} 2000 > {output}; echo >> runs"
