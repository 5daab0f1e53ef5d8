"""Checks of the ownership of a Python task's files. test_engines.py runs this script as an unprivileged user."""

import os
import shutil
import sys
from itertools import product
from pathlib import Path

from dunnage import Dir, File, runtime
from dunnage.errors import ContainerFailed
from dunnage.storage import get_home
from dunnage_python import python_task


def copy_privately(source: list[File], action: list[str]) -> list[Dir]:
    os.umask(0o077)
    os.makedirs("result/nested")
    shutil.copy(source[0], "result/nested/copy")
    if action == ["crash"]:
        os._exit(3)
    assert action == ["return"]
    return [Dir("result")]


(private_file := Path("private")).touch(mode=0o600)
private_file.write_text("private")
for user, reuse in product([None, "1234"], [True, False]):
    options = {"backend": "docker", "image": sys.argv[1], "user": user, "reuse": reuse, "local_logs": False}
    task = python_task(batch_size=1, **options)(copy_privately)
    directory = Path(task(private_file, "return"))
    assert (directory / "nested/copy").read_text() == "private"
    assert {path.stat().st_uid for path in directory.rglob("*")} == {os.getuid()}
    for action in ("raise", "crash"):
        try:
            task(private_file, action)
            raise AssertionError(action)
        except ContainerFailed as error:
            if action == "raise":
                shutil.rmtree(error.record.leftovers)
runtime.shutdown()
assert list(get_home().glob("work/*")) == []
print("ok")
