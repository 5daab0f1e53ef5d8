"""The tasks that the tests publish with."""

from pathlib import Path
from typing import Annotated

from dunnage import Dir, File, Sidecars
from tests.support import make_host_task, write_file

Bam = Annotated[File, Sidecars(".bai", "^.csi?")]
OUTPUT_TYPES = {"file": File, "bam": Bam, "dir": Dir}


def make_writer_task(output, **options):
    """Return a task that writes `text` to each of the space-separated `files`."""
    script = "cd /var/outputs; for f in {{.args.files}}; do mkdir -p $(dirname $f); cp /var/inputs/text $f; done"
    outputs = output if isinstance(output, dict) else {"o": output}
    return make_host_task(f"set -e; {script}", {"text": str, "files": str}, outputs, **options)


def make_listing_task(output, **options):
    """Return a function of a sample, a text and files. The task's arguments depend only on the sample."""
    script = (
        "set -e; cd /var/outputs; read text files < /var/inputs/listing; "
        "for f in $files; do mkdir -p $(dirname $f); printf $text > $f; done"
    )
    task = make_host_task(script, {"listing": File}, {"o": output}, **options)
    return lambda sample, text, files: task(write_file(f"{sample}.listing", f"{text} {files}\n"))


def read_files(directory="results"):
    paths = [path for path in Path(directory).rglob("*") if not path.is_dir()]
    return {str(path.relative_to(directory)): path.read_text() for path in paths}
