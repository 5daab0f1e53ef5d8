"""Make a thumbnail of each picture in a directory, with ImageMagick: python thumbnails.py DIRECTORY"""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple

from dunnage import File, Flag, Image, container_task
from dunnage.errors import DunnageError


@dataclass
class Size:
    width: int
    height: int


class Thumbnail(NamedTuple):
    picture: File
    size: Size


@container_task(
    image=Image.from_base("debian:12-slim").with_apt_packages("imagemagick"),
    script="""
        convert {{.paths.picture}} -delete 1--1 -thumbnail {{.inputs.pixels}}x{{.inputs.pixels}} {{.flags.colours}} \\
            -write {{.outputs.picture}}.png -format '{"width": %w, "height": %h}' info: > {{.outputs.size}}
    """,
    reuse=True,
    cache="auto",
    local_logs=False,
)
def shrink(picture: File, pixels: int = 128, colours: Annotated[int | None, Flag("-colors")] = None) -> Thumbnail:
    """Fit a picture into a square."""
    raise NotImplementedError


if __name__ == "__main__":
    paths = sorted(Path(sys.argv[1]).iterdir())
    results = shrink.map([{"picture": path} for path in paths], return_exceptions=True)
    for path, result in zip(paths, results, strict=True):
        if isinstance(result, DunnageError):
            print(f"{path.name}: failed: {result}")
        else:
            print(f"{path.name}: {result.size.width}x{result.size.height} {result.picture.path}")
