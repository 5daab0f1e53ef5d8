"""A program with cached calls, for test_adoption.py. Its argument is a JSON object with the settings below."""

import json
import os
import signal
import sys
from pkgutil import resolve_name

from dunnage import ContainerTask, Dir, File, Mount, Resources

SCRIPT = """echo started; echo >> /latch/starts; until [ -e /latch/released ]; do sleep 0.05; done
mkdir /var/outputs/o; cat /var/inputs/text /var/inputs/file > /var/outputs/o/text
ln -s ../inputs/file /var/outputs/link
"""


def kill_at(target, *, is_after):
    """Make the method `target`, given as `module:Class.method`, kill this process before or after it runs."""
    class_name, _, method_name = target.rpartition(".")
    original = getattr(owner := resolve_name(class_name), method_name)

    def kill_process(*arguments, **keywords):
        if is_after:
            original(*arguments, **keywords)
        os.kill(os.getpid(), signal.SIGKILL)

    setattr(owner, method_name, kill_process)


def main(latch, file, options, texts=("a",), memory=None, kill_before=None, kill_after=None):
    if target := kill_before or kill_after:
        kill_at(target, is_after=bool(kill_after))
    signal.signal(signal.SIGUSR1, lambda *_: sys.exit(1))
    task = ContainerTask(
        "t",
        command=["sh", "-c", SCRIPT],
        inputs={"text": str, "file": File},
        outputs={"o": Dir, "link": File},
        mounts=[Mount(latch, "/latch", read_only=False, in_cache_key=False)],
        resources=Resources(memory=memory),
        cache="auto",
        **options,
    )
    for directory, link in task.map([{"text": text, "file": file} for text in texts]):
        with open(f"{os.fspath(directory)}/text") as text_file, open(link) as link_file:
            print(text_file.read()[:9], link_file.read()[:9])


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
