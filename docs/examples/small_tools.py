"""jq, SQLite and SoX as typed functions: dunnage run small_tools.py:query --table sales.csv --sql 'select ...'"""

from typing import Annotated, Any

from dunnage import File, Flag, Glob, Image, container_task

image = Image.from_base("debian:12-slim").with_apt_packages("jq", "sqlite3", "sox")


@container_task(
    image=image,
    script="""
        jq {{.flags.slurp}} --from-file /var/inputs/program {{.paths.documents}} | jq --slurp . > {{.outputs.o0}}
    """,
)
def transform(documents: list[File], program: str, slurp: bool = False) -> list[Any]:
    """Run a jq program on each JSON document or, with `slurp`, on the list of them all."""
    raise NotImplementedError


@container_task(
    image=image,
    script="""
        sqlite3 data.db '.import --csv /dev/stdin data' < {{.paths.table}}
        sqlite3 -safe -json data.db < /var/inputs/sql | jq --slurp 'add // []' > {{.outputs.o0}}
    """,
    workdir="/tmp",
)
def query(table: File, sql: str) -> list[dict[str, Any]]:
    """Run SQL on a CSV file, which is the table `data`."""
    raise NotImplementedError


@container_task(
    image=image,
    script="""
        sox {{.paths.sound}} {{.flags.rate}} {{.outputs.o0}}/part.flac \\
            trim 0 {{.inputs.seconds}} {{.args.effects}} : newfile : restart
    """,
)
def split(
    sound: File, seconds: float, rate: Annotated[int | None, Flag("-r")] = None, effects: str = ""
) -> Annotated[list[File], Glob("part*.flac")]:
    """Cut a recording into FLAC files of equal duration. SoX infers the input format from the file name."""
    raise NotImplementedError
