import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

from dunnage import File, Resources
from dunnage_history.recorder import flush_sessions
from dunnage_history.report import render_report
from dunnage_history.store import History
from tests.cli.conftest import run_cli
from tests.history.conftest import TASK_SOURCE, make_task, run_python, wait_for_recorded_calls
from tests.support import write_file

MARKUP = "</title></pre>\"'><img src=x onerror=alert(1)>{{7*7}}"


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_report_with_markup_in_inputs_escapes_it():
    task = make_task('echo "log:" {{.inputs.word}}; false', {"word": str}, name=MARKUP, timeout=60)
    list(task.map([{"word": MARKUP}], return_exceptions=True))
    page = ParsedPage(Path(run_cli("report").stdout.decode().strip()).read_text())
    assert f"log: {MARKUP}" in page.text
    assert "1 failed" in page.text and "% of 1 min" in page.text
    assert {"img", "script", "link"}.isdisjoint(page.tags) and {"src", "onerror"}.isdisjoint(page.attributes)


def test_report_with_multiple_runs_covers_one_run():
    assert run_cli("report").exit_code == 2
    previous_record = make_task("true", name="previous").run({}).record
    wait_for_recorded_calls(1)
    run_python("task(script='true'); task(script='true')")
    assert "2 calls in" in ParsedPage(run_cli("report", "--output", "-").stdout.decode()).text
    assert "1 call in" in ParsedPage(run_cli("report", previous_record.id, "--output", "-").stdout.decode()).text


def test_report_with_many_calls_bounds_size_and_shows_single_failure(home):
    make_task("true")()
    wait_for_recorded_calls(1)
    [call] = (history := History(home)).list_calls()
    calls = [
        call._replace(
            id=str(index),
            queued_at=1,
            started_at=1 + index // 8,
            finished_at=1.9 + index // 8,
            peak_memory=2**29,
            memory=2**30,
        )
        for index in range(20_000)
    ]
    calls[12_345] = calls[12_345]._replace(status="failed", label="failing_call", error="error message")
    html = render_report(history, calls)
    assert len(html) < 300_000
    assert html.count('<rect class="failed') == 1
    assert all(
        text in ParsedPage(html).text for text in ("20,000 calls", "failing_call", "error message", "50% of 1.0 GiB")
    )


def render_latest_run(home):
    flush_sessions()
    history = History(home)
    return render_report(history, history.list_calls(run_id=history.resolve_run_id(None)))


def test_report_with_files_and_futures_draws_each_edge_once(home):
    produce = make_task("echo 1 > {{.outputs.o0}}", outputs={"o0": File}, name=MARKUP)
    count = make_task("echo 1 > {{.outputs.o0}}", {"file": File}, outputs={"o0": int}, name="count")
    total = make_task("true", {"file": File, "counts": list[int]}, name="total")
    file = produce()
    total.submit(file, [count.submit(file), count.submit(file)]).result()
    page = ParsedPage(render_latest_run(home))
    assert page.tags.count("path") == 3
    assert all(edge in page.text for edge in (f"{MARKUP} to count", f"{MARKUP} to total", "count to total"))
    assert "img" not in page.tags


def test_report_with_cyclic_tasks_draws_both_edges(home):
    first, second = (make_task("echo 1 > {{.outputs.o0}}", {"n": int}, outputs={"o0": int}, name=name) for name in "ab")
    first.submit(second.submit(first.submit(1))).result()
    assert ParsedPage(render_latest_run(home)).tags.count("path") == 2


def test_report_with_cache_hit_shows_figures_of_original_call(home):
    task = make_task("echo {{.inputs.word}}", {"word": str}, cache="auto", resources=Resources(cpu=2))
    original, hit = (task.run({"word": "hello"}).record for _ in range(2))
    flush_sessions()
    statement = "UPDATE calls SET run = 'earlier', seconds = 120, cpu_seconds = 180 WHERE id = ?"
    History(home).database.query(statement, original.id)
    text = ParsedPage(render_latest_run(home)).text
    expected_texts = [hit.id, f"As measured in {original.id}", "2 min saved", "75% of 2", "echo hello"]
    assert [expected for expected in expected_texts if expected not in text] == []


def test_report_with_secrets_in_program_arguments_redacts_them(home, monkeypatch):
    monkeypatch.setenv("PIN", "s3cr3t-0")
    write_file(
        "program.py",
        f"{TASK_SOURCE}import dunnage, sys\ntask.override(secrets=dunnage.Secret('pin'))(script='echo ' + sys.argv[1])",
    )
    arguments = ["s3cr3t-0", "--password", "s3cr3t-1", "--api-key=s3cr3t-2", "https://me:s3cr3t-3@127.0.0.1/x", "a.csv"]
    subprocess.run([sys.executable, "program.py", *arguments], check=True)
    text = ParsedPage(render_latest_run(home)).text
    assert "program.py '***' --password '***' '--api-key=***'" in text and "a.csv" in text
    assert "s3cr3t" not in text
