"""The larger features timed as complete processes, through Python and through the `dunnage` command."""

import shutil

from tests.benchmarks.files import write_files
from tests.benchmarks.tables import Figure, Growth, format_duration
from tests.benchmarks.timing import PROGRAMS_DIR, make_trial, run_command

DEFAULT_SIZE = 500
PROGRAM = PROGRAMS_DIR / "features.py"


def build_commands(size):
    """Return the commands by row title. `runs` and `report` read the history that the first command writes."""

    def build_python_command(function):
        return ["python", PROGRAM, function, str(size)]

    def build_cli_command(subcommand, task, *arguments):
        return ["dunnage", subcommand, f"{PROGRAM}:{task}", *arguments]

    return {
        "A plain map of {} calls, in Python": build_python_command("run_map"),
        "`dunnage runs`, on a history of {} calls": ["dunnage", "runs"],
        "`dunnage runs --json`, which prints all {}": ["dunnage", "runs", "--json"],
        "`dunnage report`, on a run of {} calls": ["dunnage", "report"],
        "A plain map of {} calls, by `dunnage map`": build_cli_command("map", "increment", "numbers.csv"),
        "`submit`: a chain of {} calls": build_python_command("run_chain"),
        "`submit`: {} calls that feed one more": build_python_command("run_fan_out"),
        "`publish`: {} calls with a file each, in Python": build_python_command("run_publish"),
        "`publish`: {} calls with a file each, by `dunnage map`": build_cli_command(
            "map", "write_number", "numbers.csv"
        ),
        "Sidecars: {} calls with one in and one out, in Python": build_python_command("run_sidecars"),
        "Sidecars: {} calls with one in and one out, by `dunnage map`": build_cli_command(
            "map", "copy_table", "tables.csv"
        ),
        "A call on an unchanged image built from {} pairs of files, in Python": build_python_command("run_image"),
        "A call on an unchanged image built from {} pairs of files, by `dunnage run`": build_cli_command(
            "run", "count_sources"
        ),
    }


def make_trials(size, directory):
    """Yield the title and trial of each row. Each `size` has a separate directory and Dunnage home."""
    directory = directory / str(size)
    directory.mkdir()
    tables = write_files(directory / "data", size)
    for table in tables:
        shutil.copy(table, f"{table}.idx")
    (directory / "numbers.csv").write_text("\n".join(["n", *map(str, range(size))]))
    (directory / "tables.csv").write_text("\n".join(["table", *map(str, tables)]))

    def run_in_directory(command):
        run_command(command, directory, DUNNAGE_HOME=str(directory / "home"))

    for title, command in build_commands(size).items():
        if "unchanged image" in title:
            run_in_directory(command)  # The first run builds the image.
        shutil.rmtree(directory / "results", ignore_errors=True)
        yield title, make_trial(run_in_directory, command)


def measure_features(engines, directory):
    for title, trial in make_trials(DEFAULT_SIZE, directory):
        yield Figure(title.format(DEFAULT_SIZE), format_duration(trial()))


def measure_growth(engines, directory):
    for (title, small_trial), (_, large_trial) in zip(
        make_trials(DEFAULT_SIZE, directory), make_trials(10 * DEFAULT_SIZE, directory), strict=True
    ):
        yield Growth(title.format(DEFAULT_SIZE), small_trial(), large_trial(), format_duration)
