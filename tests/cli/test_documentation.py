import re
import shlex
import subprocess
from pathlib import Path

from tests.cli.conftest import CLI_COMMAND
from tests.support import write_file

REFERENCE_PAGE = (Path(__file__).parents[2] / "docs/reference/command.md").read_text()


def test_reference_page_transcript_matches_command_output(engines, monkeypatch):
    monkeypatch.delenv("DUNNAGE_BACKEND")
    source, transcript = re.findall(r"```(?:python|console)\n(.*?)```", REFERENCE_PAGE, re.DOTALL)
    write_file("tasks.py", source)
    for step in transcript.split("$ ")[1:]:
        command, _, expected = step.partition("\n")
        result = subprocess.run(command.replace("dunnage", shlex.join(CLI_COMMAND)), shell=True, capture_output=True)
        assert result.stdout.decode() == expected, result.stderr
