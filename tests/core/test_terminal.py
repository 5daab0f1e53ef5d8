"""What a call prints to a terminal and includes in errors."""

import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from dunnage import Stdout
from dunnage.errors import ContainerFailed, OutputError, strip_escapes
from tests.support import make_host_task

ESCAPES = r"\033]0;title\007\033[2J\033[1A\033c\033P+q\033\\\302\2332J\b\b"


def test_escapes_other_than_colors_are_stripped(capfd):
    script = rf"printf '{ESCAPES}\033[31mred\n' | tee /var/outputs/_ERROR"
    with pytest.raises(ContainerFailed) as caught:
        make_host_task(script, local_logs=True)()
    assert capfd.readouterr().err.endswith("\n[Local Container] \x1b[31mred\x1b[0m\n")
    assert caught.value.logs == "red\n"
    assert str(caught.value).replace("\n", "").isprintable()


@pytest.mark.parametrize("secret", ["pa'ss\\w0rd", 'sp "ace$d', "tab\there-pässwörd"])
@pytest.mark.parametrize("tracer", ["dash", "bash", "busybox sh", "env LC_ALL=C bash"])
def test_secret_is_redacted_in_any_shell_quoting(monkeypatch, secret, tracer):
    monkeypatch.setenv("TOKEN", secret)
    script = f"""{tracer} -xc ': "<$TOKEN>"' 2>&1; touch "/var/outputs/$TOKEN" """
    output = []
    for last_command, error in (("; exit 1", ContainerFailed), ("", OutputError)):
        with pytest.raises(error) as caught:
            make_host_task(script + last_command, outputs={"o": int}, secrets="token")()
        output.append(str(caught.value))
    assert "<***>" in output[0]
    assert "contains '***'" in output[1] or 'contains "***"' in output[1]


def test_terminal_displays_one_summary_for_all_tasks(tmp_path):
    code = """
from dunnage import ContainerTask
def make_task(name, script): return ContainerTask(name, "i", ["sh", "-c", script], backend="host", workdir=sys.argv[1])
make_task("[red]bad", "exit 1").submit().exception()
make_task("slow", "until [ -e go ]; do sleep 0.02; done; echo the end")()
"""
    screen, terminal = pty.openpty()
    variables = os.environ | {"TERM": "xterm", "NO_COLOR": "1", "DUNNAGE_PROGRESS": "auto"}
    with subprocess.Popen([sys.executable, "-c", f"import sys{code}", tmp_path], stderr=terminal, env=variables):
        os.close(terminal)
        output = b""
        while output.partition(b"slow")[2].count(b"failed") < 3:  # Each frame has one header row.
            output += os.read(screen, 4096)
        Path(tmp_path, "go").touch()
        while b"] the end" not in output:
            output += os.read(screen, 4096)
    os.close(screen)
    rows = [[word for word in line.split() if word.isascii()] for line in strip_escapes(output.decode()).splitlines()]
    assert ["[red]bad", "0", "0", "0", "0", "1", "0"] in rows
    assert any(row[:7] == ["slow", "0", "1", "0", "0", "0", "0"] or "0 1 0 0 0 0task" in " ".join(row) for row in rows)


def test_pipe_receives_no_summary(capfd):
    assert make_host_task("sleep 0.5; echo x", outputs={"o": Stdout})() == "x"
    assert capfd.readouterr().err == ""
