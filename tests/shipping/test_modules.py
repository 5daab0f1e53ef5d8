import importlib
import runpy
import sys
from pathlib import Path

import pytest

from dunnage.errors import DefinitionError
from tests.shipping.support import assert_same_result, make_shipper, run_payload, run_shipped


def test_imported_module_ships_current_values_without_running(import_files):
    module = import_files(
        """
        import settings, tools.text
        settings.LIMIT = 5
        def task(): return settings.LIMIT, tools.text.shout("a"), getattr(settings, "NAME")
        """,
        settings="LIMIT, NAME = 1, 'name'",
        **{"tools.__init__": "import pytest", "tools.text": "import pytest\ndef shout(text): return text.upper()"},
    )
    assert_same_result(module.task)


def test_module_imported_in_body_runs_only_in_container(import_files):
    module = import_files(
        "def task():\n    from models.heavy import predict\n    return predict()",
        **{
            "models.heavy": "import imp\nfrom . import weights\ndef predict() -> Later: return weights.VALUE",
            "models.weights": "VALUE = 7",
        },
    )
    assert run_shipped(module.task) == "7"
    assert "models.heavy" not in sys.modules


def test_module_imported_in_body_and_at_top_level_has_one_copy_of_each_class(import_files):
    module = import_files(
        """
        import shapes
        from shapes import Point
        shapes.SCALE = 3
        START = Point()
        def task():
            import shapes as again
            return isinstance(again.ORIGIN, Point), isinstance(START, again.Point), again.get_scale()
        """,
        shapes="SCALE = 1\nclass Point: pass\nORIGIN = Point()\ndef get_scale(): return SCALE",
    )
    assert run_shipped(module.task) == "(True, True, 3)"


def test_module_imported_in_body_and_at_top_level_has_callers_values(import_files):
    module = import_files(
        """
        import settings
        settings.ROOT, settings.DEPTH, settings.Reader.mode = "changed", 2, "fast"
        def task():
            import settings as again
            return settings.get_root(), settings.Reader().describe(), again.ROOT
        """,
        settings="""
            ROOT, DEPTH = "root".upper(), int()
            def get_root(): return ROOT
            class Reader:
                mode = "slow"
                def describe(self): return self.mode, DEPTH
        """,
    )
    assert_same_result(module.task)


def test_helper_that_imports_sibling_in_its_body_ships_its_package(import_files):
    module = import_files(
        "from tools import helper\ndef task(): return helper()",
        **{
            "tools.__init__": "from .first import helper",
            "tools.first": "def helper():\n    from .second import VALUE\n    return VALUE",
            "tools.second": "VALUE = 3",
        },
    )
    assert_same_result(module.task)


def test_task_in_package_runs_neither_its_module_nor_its_package(import_files):
    module = import_files(
        "import pytest\nSIZE = 2\ndef task():\n    from .steps import run\n    return run()",
        "app.tasks",
        **{
            "app.__init__": "import pytest\nVERSION = 1",
            "app.steps": "from . import VERSION, tasks\nfrom .tasks import SIZE\n"
            "def run(): return VERSION, SIZE, tasks.SIZE",
        },
    )
    assert_same_result(module.task)


def test_module_imported_in_body_may_define_tasks_and_not_call_them(import_files):
    module = import_files(
        "def task():\n    import tools\n    print(tools.read_name('a/b.txt'))\n    tools.count()",
        tools="""
            from dunnage import File, Image, container_task
            @container_task(image=Image.from_debian_base().with_apt_packages("jq"), script="true")
            def count() -> None: ...
            def read_name(path): return File(path).name
        """,
    )
    output = run_shipped(module.task)
    assert output.startswith("b.txt\n")
    assert "container_task cannot be called in a Python task" in output


def test_file_edited_after_definition_ships_imported_version(import_files):
    module = import_files("from helpers import helper\ndef task(): return helper()", helpers="def helper(): return 1")
    shipper = make_shipper(module.task)
    Path(module.__file__).write_text("def task(): return 'edited'")
    Path(sys.modules["helpers"].__file__).write_text("def helper(): return 'edited'")
    assert run_payload(shipper.ship().payload) == "1"


@pytest.mark.parametrize("source", ["def helper(): return 1", "class helper:\n    def __init__(self): self.x = 1"])
def test_file_edited_before_definition_raises_until_reloaded(source, import_files):
    module = import_files("import helpers\ndef task(): return helpers.helper()", helpers=source)
    Path(module.helpers.__file__).write_text(source.replace("1", "22"))
    shipper = make_shipper(module.task)
    with pytest.raises(DefinitionError, match=r"helpers\.py has changed since it was imported"):
        shipper.ship()
    importlib.reload(module.helpers)
    assert b"22" in shipper.ship().payload


def test_script_run_again_after_edit_ships_new_version(tmp_path):
    source = """
import enum
from tests.shipping.support import run_shipped
class Color(enum.Enum):
    RED = 1
def task(): return [color.name for color in Color]
result = run_shipped(task)
"""
    for name in ("RED", "BLUE"):
        (path := tmp_path / "script.py").write_text(source.replace("RED", name))
        assert runpy.run_path(path)["result"] == repr([name])


def test_edit_of_module_that_caller_never_imported_takes_effect(import_files):
    module = import_files("def task():\n    import heavy\n    return heavy.VALUE", heavy="VALUE = 1")
    shipper = make_shipper(module.task)
    first = shipper.ship()
    Path(module.__file__).with_name("heavy.py").write_text("VALUE = 22")
    assert shipper.ship().digest != first.digest
    assert run_payload(shipper.ship().payload) == "22"


def test_package_installed_into_target_directory_is_not_shipped(import_files, tmp_path, monkeypatch):
    (record := tmp_path / "vendor/library-1.0.dist-info/RECORD").parent.mkdir(parents=True)
    record.write_text("library.py,,\n")
    (tmp_path / "vendor/library.py").write_text("def helper(): return 1")
    monkeypatch.syspath_prepend(tmp_path / "vendor")
    module = import_files("from library import helper\ndef task(): return helper()")
    assert "No module named 'library'" in run_shipped(module.task)
    del sys.modules["library"]
