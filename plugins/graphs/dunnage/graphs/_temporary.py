"""`temporary_outputs`, and the files that outlive its block."""

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from dunnage._execution.shutdown import cancel_and_wait
from dunnage._staging.inputs.remote import trim_downloads
from dunnage._system.home import temporary_root
from dunnage._system.scratch import Scratch, make_scratch_path, remove_path
from dunnage.storage import Dir, File, is_remote


class _OwnedPath(str):
    """A path whose file is deleted with this object. The copies of a File share the object."""


class TemporaryOutputs:
    """What `with temporary_outputs() as block` binds."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def detach[R: File | Dir](self, output: R) -> R:
        """Move `output`, without its sidecars, out of the block, and return it at its new path.

        It is deleted when the returned object is garbage collected, or at exit. One that the block would not delete,
        such as a published file, is returned as it is.
        """
        if is_remote(output.location) or not (path := Path(output)).is_relative_to(self._root):
            return output
        os.mkdir(directory := make_scratch_path())
        new_path, pid = _OwnedPath(f"{directory}/{path.name}"), os.getpid()
        weakref.finalize(new_path, lambda: os.getpid() == pid and remove_path(directory))  # not in a forked child
        path.rename(new_path)
        return cast("R", output.at(new_path))


@contextmanager
def temporary_outputs() -> Iterator[TemporaryOutputs]:
    """At the end of the block, delete the staged inputs, the outputs and the logs of the calls made inside it.

    They are not cached or recorded. One that has not finished by then is cancelled. The block covers only the current
    thread or asyncio task, so each request of a service can have its own. With `as block`, `block.detach(file)` returns
    an output that lasts beyond the block, until it is garbage collected.
    """
    previous_root = temporary_root.get()
    with Scratch() as scratch:
        (root := Path(scratch.allocate_path())).mkdir(mode=0o700)
        temporary_root.set(root)
        try:
            yield TemporaryOutputs(root)
        finally:
            # A web framework may end the block in another context, where `ContextVar.reset` fails.
            temporary_root.set(previous_root)
            cancel_and_wait(lambda call: call.temporary_root == root)
            trim_downloads()
