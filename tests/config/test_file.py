import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from dunnage import (
    GPU,
    Backoff,
    Cache,
    ContainerTask,
    File,
    Image,
    Mount,
    Offer,
    Options,
    Plugins,
    PodTemplate,
    Resources,
    RetryStrategy,
    Sandbox,
    Secret,
    Stdout,
    Timeout,
    TypeEngine,
)
from dunnage.errors import DefinitionError
from dunnage.hookspecs import OptionSpec, parse_location
from tests.support import write_file


def make_task(name="align", image="busybox", **options):
    return ContainerTask(name, image, ["true"], {"reads": File}, None, {"o0": File}, **options)


def write_config(text):
    write_file("dunnage.toml", text)


LAYERS = ["defaults", "profile-defaults", "variable", "declaration", "pattern-1", "pattern-2", "profile", "override"]


@pytest.mark.parametrize("layer_count", range(1, len(LAYERS) + 1), ids=LAYERS)
def test_option_takes_value_of_strongest_layer(layer_count, monkeypatch):
    values = {layer: layer for layer in LAYERS[:layer_count]}
    plugins = Plugins()
    for layer in LAYERS:
        plugins.add("dunnage_backends", Offer(layer, object))
    headers = {
        "profile": "profiles.p.tasks.align",
        "profile-defaults": "profiles.p.defaults",
        "pattern-1": "tasks.align",
        "pattern-2": 'tasks."*"',
        "defaults": "defaults",
    }
    write_config("".join(f"[{key}]\n" + f'backend = "{layer}"\n' * (layer in values) for layer, key in headers.items()))
    monkeypatch.setenv("DUNNAGE_PROFILE", "p")
    monkeypatch.setenv("DUNNAGE_BACKEND", values.get("variable", ""))
    task = make_task(backend=values.get("declaration"), engine=TypeEngine(plugins))
    task = task.override(backend="override") if "override" in values else task.override(retries=1)
    assert task.options.backend == LAYERS[layer_count - 1]


OPTION_CASES = {
    "input_data_dir": ('"/in"', "/in"),
    "output_data_dir": ('"/out"', "/out"),
    "metadata_format": ('"YAML"', "YAML"),
    "file_input_layout": ('"NAMED_DIR"', "NAMED_DIR"),
    "writable_inputs": ('["reads"]', "reads"),
    "env_vars": ('{ A = "1" }', {"A": "1"}),
    "secrets": ('["token", { key = "password", group = "db" }]', ["token", Secret("password", "db")]),
    "pod_template": ('{ labels = { team = "a" } }', PodTemplate(labels={"team": "a"})),
    "resources": (
        '{ cpu = [0.5, 2], memory = "2Gi", gpu = { device = "T4", quantity = 2 } }',
        Resources((0.5, 2), "2Gi", GPU("T4", 2)),
    ),
    "service_account": ('"runner"', "runner"),
    "network": ('"none"', "none"),
    "user": ("1000", 1000),
    "workdir": ('"/tmp"', "/tmp"),
    "entrypoint": ("[]", []),
    "mounts": ('[{ source = "/a", target = "/b", read_only = false }]', [Mount("/a", "/b", False)]),
    "sandbox": ("{ pids = 9 }", Sandbox(9)),
    "platform": ('"linux/amd64"', "linux/amd64"),
    "backend_options": ('{ slurm = { partition = "gpu" } }', {"slurm": {"partition": "gpu"}}),
    "pull": ('"never"', "never"),
    "reuse": ("true", True),
    "backend": ('"host"', "host"),
    "retries": ("{ count = 2, on = [137], backoff = { base = 1 } }", RetryStrategy(2, Backoff(1), [137])),
    "timeout": ("{ deadline = 60 }", Timeout(deadline=60)),
    "cache": ('{ behavior = "auto", ignored_inputs = ["reads"] }', Cache("auto", ignored_inputs="reads")),
    "interruptible": ("true", True),
    "local_logs": ("false", False),
    "output_dir": ('"s3://bucket/prefix"', "s3://bucket/prefix"),
    "publish": ('{ o0 = "bams/" }', {"o0": "bams/"}),
    "publish_root": ('"results"', "results"),
    "publish_overwrite": ("true", True),
}


@pytest.mark.parametrize("option", OPTION_CASES)
def test_option_in_file_equals_option_in_code(option):
    text, value = OPTION_CASES[option]
    expected = make_task(**{option: value}).options
    write_config(f"[defaults]\n{option} = {text}")
    assert make_task().options == expected != Options()


def test_declared_options_are_unchanged_by_empty_file():
    expected = [make_task(**{option: value}).options for option, (_, value) in OPTION_CASES.items()]
    write_config("")
    assert [make_task(**{option: value}).options for option, (_, value) in OPTION_CASES.items()] == expected


def test_tables_merge_by_key_across_layers():
    write_config("""
        [defaults]
        env_vars = { A = "default", B = "default" }
        resources = { memory = "1Gi", shm = "1Gi" }
        backend_options.slurm.account = "lab"
        retries = { memory_factor = 2 }
        [tasks."al*"]
        env_vars.C = "pattern"
        resources.cpu = 16
        backend_options.slurm.partition = "big"
        cache = { serialize = false }
        timeout = 60
        mounts = { "/site/ref" = "/ref" }
        [tasks.other]
        env_vars.D = "other"
    """)
    options = make_task(
        env_vars={"B": "code", "C": "code"},
        resources=Resources(4, "8Gi"),
        cache=Cache("auto", serialize=True, salt="x"),
        retries=3,
        timeout=Timeout(1, deadline=99),
        mounts={"/my/ref": "/ref", "/my/db": "/db"},
    ).options
    assert options.env_vars == {"A": "default", "B": "code", "C": "pattern"}
    assert options.resources == Resources(16, "8Gi", shm="1Gi")
    assert options.backend_options == {"slurm": {"account": "lab", "partition": "big"}}
    assert (options.cache, options.timeout) == (Cache("auto", salt="x"), Timeout(60, deadline=99))
    assert options.retries == RetryStrategy(3, memory_factor=2)
    assert options.mounts == (Mount("/site/ref", "/ref"), Mount("/my/db", "/db"))


def test_computed_resources_merge_with_tables_for_each_call():
    write_config('[defaults]\nresources = { cpu = 9, shm = "1Gi" }\n[tasks.t]\nresources.memory = "3Gi"')
    task = ContainerTask("t", "i", ["true"], {"count": int}, resources=lambda count: Resources(count, "1Gi"))
    assert task.preview({"count": 2}).options.resources == Resources(2, "3Gi", shm="1Gi")


def test_declared_default_value_outranks_file_defaults():
    write_config('[defaults]\ncache = "auto"\nreuse = true\nsandbox = true\nretries = 3\ntimeout = 5')
    options = make_task(cache="disable", reuse=False, sandbox=False, retries=0, timeout=0).options
    assert options.get_non_defaults() == {"timeout": Timeout(0)}


def test_unset_removes_declared_option():
    write_config('[tasks."*"]\nunset = ["network", "mounts"]')
    assert make_task(network="none", mounts={"/a": "/b"}).options == Options()


def test_override_replaces_declaration_and_merges_with_file():
    write_config('[defaults]\nenv_vars.A = "file"\nnetwork = "none"\n[tasks.big]\nretries = 5')
    task = make_task(env_vars={"B": "code"})
    Path("dunnage.toml").unlink()
    assert task.override(env_vars={"C": "override"}).options.env_vars == {"A": "file", "C": "override"}
    assert task.override(network=None).override(pull="never").options.network is None
    assert task.override(name="big").options.retries.count == 5


def test_image_is_replaced_by_string_and_amended_by_table():
    write_config('[defaults]\nimage.registry = "registry.example.org/team"\n[tasks.align]\nimage = "bwa:2"')
    recipe = Image("debian").with_apt_packages("bwa")
    assert make_task(image=recipe).image.uri == "bwa:2"
    assert make_task().override(image="mine").override(retries=1).image.uri == "mine"
    assert make_task("other", recipe).image == recipe.clone("registry.example.org/team")
    assert make_task("other", recipe.clone("mine.example.org")).image.registry == "mine.example.org"


def test_relative_paths_start_at_directory_of_file(tmp_path, monkeypatch):
    plugins = Plugins()
    plugins.add("dunnage_options", Offer("audit_log", OptionSpec(None, parse_location)))
    text = 'output_dir = "out"\npublish_root = "../results"\nmounts.ref = "/ref"\naudit_log = "log"\nimage = "a.sif"'
    write_file("site/site.toml", f'[tasks."*"]\n{text}')
    monkeypatch.setenv("DUNNAGE_CONFIG", "site/site.toml")
    task = make_task(engine=TypeEngine(plugins))
    options = task.options
    paths = [options.output_dir, options.publish_root, options.mounts[0].source, options.audit_log, task.image.uri]
    assert paths == [f"{tmp_path}/{path}" for path in ("site/out", "results", "site/ref", "site/log", "site/a.sif")]


def test_unpickled_task_keeps_options_under_another_file(tmp_path):
    write_config('[defaults]\nbackend = "host"\nenv_vars.A = "caller"\n[tasks."*"]\nenv_vars.B = "pattern"')
    task = ContainerTask("t", "i", ["sh", "-c", "echo $A $B"], outputs={"o": Stdout}).override(env_vars={"B": "code"})
    write_file("worker/dunnage.toml", '[tasks."*"]\nenv_vars.A = "worker"')
    code = "import pickle, sys; task = pickle.load(sys.stdin.buffer); print(task(), task.override(retries=1)())"
    stdout = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(task), cwd="worker")
    assert stdout == b"caller code caller code\n"


def test_task_without_file_imports_no_parser():
    code = (
        "import dunnage, sys; dunnage.ContainerTask('t', 'i', ['true']);"
        "print([name for name in sys.modules if name.startswith(('dunnage_config.', 'tomllib'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", code]) == b"[]\n"


def test_edited_file_applies_to_tasks_defined_later():
    write_config("[defaults]\nretries = 1")
    first_task = make_task()
    write_config("[defaults]\nretries = 2")
    assert (first_task.options.retries.count, make_task().options.retries.count) == (1, 2)


def test_file_with_bom_and_crlf_is_read():
    write_config(b"\xef\xbb\xbf[defaults]\r\nenv_vars.A = '''x\r\ny'''\r\n")
    assert make_task().options.env_vars == {"A": "x\ny"}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("[default]", "default: unknown key. Did you mean 'defaults'?"),
        ("[defaults]\nCACHE = 'auto'", "defaults.CACHE: unknown key. Did you mean 'cache'?"),
        ("[defaults]\npublish-root = 'a'", "defaults.publish-root: unknown key. Did you mean 'publish_root'?"),
        ("[defaults]\ncache = 'atuo'", "defaults.cache: invalid value 'atuo'. Did you mean 'auto'?"),
        ("[defaults]\nbackend = 'dokcer'", "defaults.backend: unknown backend 'dokcer'. Did you mean 'docker'?"),
        ("[defaults]\nbackend = ''", "defaults.backend: the value is empty"),
        ("[defaults]\nbackend = 'lsf'", "[defaults]: the backend 'lsf' is not installed"),
        ("[defaults]\nbackend_options.slrum.qos = 'a'", "backend_options.slrum: unknown backend 'slrum'. Did you"),
        ("[defaults]\nbackend_options.slurm.partiton = 'a'", "option 'partiton'. Did you mean 'partition'?"),
        ("[defaults]\nmetadata_format = 'yml'", "invalid value 'yml'. Did you mean 'YAML'?"),
        ("[defaults]\nunset = ['netwrk']", "defaults.unset: there is no option 'netwrk'. Did you mean 'network'?"),
        ("[defaults]\nimage = 'a'", "defaults.image: every task declares an image"),
        ("[defaults]\nreuse = 'false'", "defaults.reuse: expected true or false, got a string"),
        ("[defaults]\nenv_vars.PIN = 1234", "defaults.env_vars.PIN: expected a string, got an integer"),
        ("[defaults]\nmounts = [{ source = 'a' }]", "defaults.mounts[0]: the key 'target' is required"),
        ("[defaults]\nresources.memory = '2 GB'", "defaults.resources: memory must be a positive quantity"),
        ("[defaults]\nengine = 'docker'", "defaults.engine: this value is a Python object"),
        ("[tasks]\nreuse = true", "tasks.reuse: expected a table, got a boolean"),
        ("[profiles.unused]\nbackend = 'host'", "profiles.unused.backend: unknown key. There are: defaults, tasks."),
        (
            "[profiles.unused.tasks.'a*']\nresources.cpus = 1",
            "tasks.\"a*\".resources.cpus: unknown key. Did you mean 'cpu'?",
        ),
        ("[tasks.align]\nwritable_inputs = 'read'", "writable_inputs of the task 'align' is set in"),
        ("[defaults]\ncache = auto", "invalid TOML: Invalid value (at line 2, column 9)"),
        ("[defaults]\ncache = “auto”", "The character there is '“' (U+201C)"),
        ("[defaults]".encode("utf-16"), "line 1: invalid UTF-8. Save the file as UTF-8."),
    ],
)
def test_invalid_file_error_names_file_and_key(content, expected, tmp_path):
    write_config(content)
    with pytest.raises(DefinitionError) as caught:
        make_task()
    assert expected in str(caught.value)
    assert f"{tmp_path}/dunnage.toml" in str(caught.value)


def test_unknown_profile_is_error_with_or_without_file(monkeypatch):
    monkeypatch.setenv("DUNNAGE_PROFILE", "clustr")
    with pytest.raises(DefinitionError, match=r"'clustr' is selected, but there is no dunnage\.toml"):
        make_task()
    write_config("[profiles.cluster]")
    with pytest.raises(DefinitionError, match=r"dunnage\.toml: there is no profile 'clustr'\. Did you mean 'cluster'"):
        make_task()


def test_missing_explicit_file_is_error(monkeypatch):
    monkeypatch.setenv("DUNNAGE_CONFIG", "missing.toml")
    with pytest.raises(DefinitionError, match=r"missing\.toml, which DUNNAGE_CONFIG names: No such file"):
        make_task()


def test_file_of_another_user_in_world_writable_directory_is_rejected(tmp_path, monkeypatch):
    write_config("[defaults]\nretries = 1")
    if os.geteuid() == 0:
        os.chown("dunnage.toml", 1234, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: 0)
    assert make_task().options.retries.count == 1
    tmp_path.chmod(0o1777)
    with pytest.raises(DefinitionError, match="belongs to another user"):
        make_task()
