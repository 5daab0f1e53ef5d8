"""Count the lines of a text file that contain a word: python count_lines.py FILE [WORD]"""

import sys
from typing import NamedTuple

from dunnage import File, container_task
from dunnage.errors import BackendUnavailable, ImageError


class Matches(NamedTuple):
    total: int
    lines: File


@container_task(
    image="busybox",
    script="""
        grep -Fiw -- {{.inputs.word}} {{.paths.text}} | tee {{.outputs.lines}}.txt | wc -l > {{.outputs.total}}
    """,
    local_logs=False,
)
def find_lines(text: File, word: str = "work") -> Matches:
    """Find the lines that contain a word.

    Args:
        text: The file to search.
        word: The word, in any letter case.
    """
    raise NotImplementedError


if __name__ == "__main__":
    for backend in ("docker", "podman", "host"):
        try:
            matches = find_lines.override(backend=backend)(File(sys.argv[1]), *sys.argv[2:])
        except (BackendUnavailable, ImageError) as error:
            print(f"Skipped {backend}: {str(error).splitlines()[0]}")
        else:
            print(f"Ran on {backend}: {matches.total} lines match. They are in {matches.lines.path}")
            break
