"""The live table, rich output and short tracebacks, in a real IPython kernel."""

import os
import tempfile

import pytest
from jupyter_client import KernelManager

from tests.support import write_file

SETUP_CELL = """
from dunnage import Dir, File
from tests.support import make_host_task
task = make_host_task("{{.inputs.script}}", {"script": str}, name="<job>")
"""


@pytest.fixture(scope="module")
def run_cell():
    """Yield a function that runs code in a kernel, and returns its output messages."""

    def run_cell(code, on_message=lambda message: None):
        def handle_message(message):
            if message["msg_type"] not in ("status", "execute_input"):
                messages.append(message["content"] | {"type": message["msg_type"]})
                on_message(messages[-1])

        messages = []
        client.execute_interactive(code, output_hook=handle_message, timeout=120, stop_on_error=False)
        return messages

    with tempfile.TemporaryDirectory() as directory:  # A socket's path must be short.
        manager = KernelManager(transport="ipc", ip=f"{directory}/kernel")
        manager.start_kernel(env=os.environ | {"DUNNAGE_PROGRESS": "auto", "IPYTHONDIR": directory})
        client = manager.client()
        try:
            client.start_channels()
            client.wait_for_ready(120)
            assert run_cell(SETUP_CELL) == []
            yield run_cell
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)


def get_result_html(messages):
    (result,) = (message for message in messages if message["type"] == "execute_result")
    return result["data"]["text/html"]


def test_live_table_reuses_one_display(run_cell, tmp_path):
    script = f"until [ -e {tmp_path}/shown ]; do sleep 0.02; done"
    first, *updates = run_cell(f"task({script!r})", lambda message: (tmp_path / "shown").touch())
    assert first["type"] == "display_data"
    assert "<th>&lt;job&gt;</th>" in first["data"]["text/html"]
    assert {(update["type"], update["transient"]["display_id"]) for update in updates} == {
        ("update_display_data", first["transient"]["display_id"])
    }
    assert updates[-1]["data"]["text/plain"] == "<job>: 1 succeeded"


def test_file_preview_is_escaped_and_truncated(run_cell, tmp_path):
    path = write_file(tmp_path / "<i>.txt", "<script>\n" * 10_000)
    html = get_result_html(run_cell(f"File({str(path)!r})"))
    assert (html.count("&lt;script&gt;"), "90.0 kB" in html, "<i>" in html) == (10, True, False)
    assert "<pre>&lt;i&gt;.txt</pre>" in get_result_html(run_cell(f"Dir({str(tmp_path)!r})"))


def test_image_is_embedded_and_fifo_is_not_opened(run_cell, tmp_path):
    write_file(tmp_path / "plot", b"\x89PNG\r\n")
    os.mkfifo(tmp_path / "fifo")
    assert '<img src="data:image/png;base64,iVBORw0K"' in get_result_html(run_cell(f"File('{tmp_path}/plot')"))
    assert "<pre>" not in get_result_html(run_cell(f"File('{tmp_path}/fifo')"))


def test_lazy_file_gets_no_path(run_cell):
    code = """
file = make_host_task("echo x > /var/outputs/o", outputs={"o": File}, cache="auto")()
display(file)
assert file.lazy_content
"""
    messages = run_cell(code)
    assert "error" not in [message["type"] for message in messages]
    assert "in the result cache, 2 bytes" in "".join(message["data"]["text/html"] for message in messages)


def test_future_shows_escaped_error(run_cell):
    html = get_result_html(run_cell("future = task.submit('echo \"<b>x\"; exit 3'); future.exception(); future"))
    assert "exited with status 3" in html
    assert ("&lt;b&gt;x" in html, "<b>x" in html) == (True, False)


def test_chained_future_shows_result(run_cell):
    html = get_result_html(run_cell("future = task.submit('true').then(lambda _: ['<']); future.result(); future"))
    assert html == "<div><b>Future</b> succeeded</div><pre>[&#x27;&lt;&#x27;]</pre>"


def test_traceback_has_only_user_frames_unless_verbose(run_cell):
    def get_traceback(code):
        (error,) = (message for message in run_cell(code) if message["type"] == "error")
        return error["traceback"]

    frame, message = get_traceback("task('exit 3')")
    assert frame.endswith(", line 1\n    task('exit 3')")
    assert "task '<job>' exited with status 3" in message
    assert "task.py" in "".join(get_traceback("%xmode Verbose\ntask('exit 3')"))
    run_cell("%xmode Context")
