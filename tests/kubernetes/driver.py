"""A program of cached calls, for tests that kill it and adopt its Jobs.

    python -m tests.kubernetes.driver IMAGE DIRECTORY NAME...

Each NAME is one call. The pods mount DIRECTORY. A call appends a line to DIRECTORY/NAME.runs when its command starts,
and blocks until DIRECTORY/NAME.go exists, which contains its exit status.
"""

import sys
from pathlib import Path

from dunnage import File, PodTemplate, Stdout
from tests.support import make_shell_task

SCRIPT = """name=$(cat /var/inputs/name); echo "$name has started"; echo run >> /shared/$name.runs
    until [ -s /shared/$name.go ]; do sleep 0.1; done
    cat /var/inputs/text /var/inputs/name > /var/outputs/file; echo "$name has ended"; exit $(cat /shared/$name.go)"""


def make_shared_template(directory):
    """Return a template that mounts the node's `directory` at /shared."""
    container = {"name": "primary", "volumeMounts": [{"name": "shared", "mountPath": "/shared"}]}
    volume = {"name": "shared", "hostPath": {"path": str(directory)}}
    annotations = {"dunnage.volumes-not-in-cache-key": "shared"}
    return PodTemplate({"containers": [container], "volumes": [volume]}, annotations=annotations)


def make_cached_task(image, directory, script=SCRIPT, **options):
    """`image` must be in the registry, from which `pull="always"` reads its digest with no probe."""
    defaults = {"backend": "kubernetes", "cache": "auto", "pull": "always", "entrypoint": []}
    inputs, outputs = {"name": str, "text": File}, {"file": File, "log": Stdout}
    template = make_shared_template(directory)
    return make_shell_task(script, inputs, outputs, image=image, pod_template=template, **defaults | options)


def submit_call(image, directory, name, **options):
    return make_cached_task(image, directory, **options).submit(name, File(Path(directory, "text")))


if __name__ == "__main__":
    image, directory, *names = sys.argv[1:]
    for future in [submit_call(image, directory, name) for name in names]:
        print(future.result()[0].read_text())
