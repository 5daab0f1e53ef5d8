"""Each case defines `task`, whose result on Python 3.10 must equal its result in this process."""

import pytest

from dunnage.errors import DefinitionError
from tests.shipping.support import assert_same_result, make_shipper, run_shipped

CASES = {
    "helpers_and_constants": """
        import os.path, re, math as m
        from pathlib import Path
        from datetime import datetime, UTC as _UTC, timedelta
        from collections import Counter, OrderedDict, defaultdict, deque
        from decimal import Decimal
        from fractions import Fraction
        LIMIT = 3
        VALUES = [1, -0.0, float("nan"), 2**70, "é", b"\\xff", (1, [2]), {3: {4}}, frozenset([5]), 1j, range(3), ...,
                  re.compile("a+", re.I), Path("/a"), Decimal("1.10"), Fraction(1, 3), Counter("aab"), deque([1], 2),
                  datetime(2024, 1, 2, tzinfo=_UTC), timedelta(1), defaultdict(list, a=[1]), bytearray(b"x"), len, int]
        ORDERED, FROZEN = OrderedDict(b=1, a=2), frozendict(a=1)
        def helper(x): return x * LIMIT + m.floor(1.5)
        def task(): return helper(2), VALUES, os.path.basename("a/b"), list(ORDERED), FROZEN["a"], later()
        def later(): return __name__
    """,
    "top_level_code_is_not_run": """
        import sys, pytest
        if sys.version_info < (3, 15):
            raise SystemExit("the top-level code ran")
        type Unrelated[T] = list[T]
        def task(): return 1
    """,
    "closures_share_cells": """
        def make(start):
            import json
            def increment():
                nonlocal start
                start += 1
            def countdown(n): return [] if n == 0 else [n, *countdown(n - 1)]
            def task():
                increment()
                return start, countdown(2), json.dumps([start])
            return task
        task = make(10)
    """,
    "defaults_keep_their_values": """
        SIZE = 1
        def helper(a=SIZE, *, b=[SIZE]): return a, b
        SIZE = 2
        def task(): return helper(), SIZE
    """,
    "lambdas_on_one_line": """
        STEPS = {"a": lambda x: x + 1, "é": lambda x: x * 2, "c": (lambda y: lambda x: x - y)(5), "d": lambda x: None,
                 "e": lambda x, z=lambda: 7: (x +
                     z())}
        def task(): return [step(10) for step in STEPS.values()]
    """,
    "decorators": """
        import functools
        from contextlib import contextmanager
        def twice(function):
            @functools.wraps(function)
            def wrapper(*args): return 2 * function(*args)
            return wrapper
        @functools.cache
        def fibonacci(n): return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
        @contextmanager
        def opened(): yield "resource"
        @twice
        @functools.lru_cache(maxsize=2)
        def square(x):
            "Its docstring."
            return x * x
        @functools.singledispatch
        def describe(x): return "other"
        @describe.register
        def _(x: int): return "int"
        cube = functools.partial(pow, exp=3)
        @twice
        def task():
            with opened() as resource:
                return [fibonacci(50), resource, square(3), square.__doc__, describe(1), describe(""), cube(2)]
    """,
    "annotations_are_not_evaluated": """
        from dataclasses import dataclass
        from typing import TYPE_CHECKING, ClassVar
        import pytest
        if TYPE_CHECKING:
            from torch import Tensor
        @dataclass
        class Node:
            next: Node | None
            tensor: Tensor = None
            config: pytest.Config = None
            count: ClassVar[int] = 5
        def helper(x: Tensor) -> Undefined:
            def inner(y: Undefined) -> Tensor: return y
            return inner(x)
        def task(): return helper(Node(Node(None))), Node.count
    """,
    "classes": """
        import abc, enum, functools
        from collections import namedtuple
        from dataclasses import dataclass, field
        from typing import Generic, NamedTuple, TypedDict, TypeVar
        T = TypeVar("T")
        class Base(abc.ABC, Generic[T]):
            "A docstring."
            @abc.abstractmethod
            def get(self): return 1
            @classmethod
            def create(cls): return Child()
        class Child(Base[int]):
            __slots__ = ("__secret",)
            class Options:
                depth = 2
            def __init__(self): self.__secret = 4
            def get(self): return super().get() + self.__secret + self.Options.depth
            def make_getter(self): return lambda: self.__secret
            @property
            def size(self): return 9
        class Color(enum.Enum):
            RED = enum.auto()
            BLUE = (1, 2)
        class Mode(enum.Flag):
            READ = 1
            WRITE = 2
        class Pair(NamedTuple):
            left: int
            right: int = 2
        class Row(TypedDict):
            id: int
        @functools.total_ordering
        @dataclass(frozen=True, slots=True)
        class Point:
            x: int = 0
            tags: tuple = field(default_factory=tuple)
            def __lt__(self, other): return self.x < other.x
            def is_origin(self): return self == ORIGIN
        class Failure(ValueError): pass
        ORIGIN, INSTANCE, MODE = Point(), Child(), Mode.READ | Mode.WRITE
        Old, Size, GETTER = namedtuple("Old", "a b", defaults=[1]), enum.Enum("Size", "S M"), INSTANCE.make_getter()
        def task():
            return (Base.create().get(), Base.__doc__, INSTANCE.size, GETTER(), list(Color), MODE.value, Pair(1),
                    Row(id=1), Point(1) >= ORIGIN, Point().is_origin(), Failure("x"), Old(0), Size.M)
    """,
    "class_keeps_values_of_rebound_names": """
        import enum
        from dataclasses import dataclass, field
        LIMIT = 1
        class Base:
            version = 1
        @dataclass
        class Config(Base):
            a: int = LIMIT
            b: int = field(default=(LIMIT
                + 1))
            scale = LIMIT
            rate = 5
            def get(self, c=LIMIT): return c, LIMIT
            def patched(self): return "original"
        class Level(enum.IntEnum):
            LOW = LIMIT
        LIMIT = 100
        class Base:
            version = 2
        Config.rate, Config.added, Config.default, Config.patched = 6, 7, Config(), lambda self: "patched"
        def task():
            config = Config.default
            attributes = config.scale, config.rate, config.added, config.version
            return Config(), attributes, config.get(), config.patched(), Level.LOW
    """,
    "registries_are_not_filled_twice": """
        REGISTRY = []
        def register(value):
            REGISTRY.append(value)
            return value
        @register
        class First: pass
        @register
        def second(): pass
        class Plugin:
            subclasses = []
            def __init_subclass__(cls): Plugin.subclasses.append(cls)
        class Third(Plugin): pass
        def task(): return [item.__name__ for item in REGISTRY + Plugin.subclasses], First is REGISTRY[0]
    """,
    "cycles_and_shared_objects": """
        class Node: pass
        A, B, MISSING, SENTINEL = Node(), Node(), object(), sentinel("SENTINEL")
        A.peer, B.peer, A.items = B, A, []
        A.items.append(A.items)
        ALIAS, DEFAULTS = A.items, [MISSING, SENTINEL]
        def task(): return A.peer.peer is A, ALIAS is A.items is ALIAS[0], DEFAULTS == [MISSING, SENTINEL]
    """,
    "constructor_that_runs_before_its_globals_are_bound": """
        class Key:
            def __init__(self, number): self.value = scale(number)
            def __reduce__(self): return Key, (1,)
        def scale(number): return number * SEED if number else DEFAULT.value
        SEED = 7
        DEFAULT = Key(1)
        def task(): return scale(0)
    """,
    "local_class": """
        from dataclasses import dataclass
        def make(scale):
            @dataclass
            class Local:
                x: int = scale
                def get(self): return Local(self.x * scale).x
            def task(): return Local().get()
            return task
        task = make(3)
    """,
    "global_state_and_submodules": """
        import logging, xml.etree.ElementTree
        from random import choice
        logger, _model = logging.getLogger("app"), None
        def load():
            global _model, _loaded
            _model, _loaded = _model or "model", True
            return _model, _loaded
        def task(): return load(), logger.name, xml.etree.ElementTree.fromstring("<a/>").tag, choice([1])
    """,
    "multiline_string_in_indented_function": '''
        if True:
            def task():
                return """a
          b"""
    ''',
}


@pytest.mark.parametrize("case", CASES)
def test_shipped_function_on_oldest_python_equals_local_call(case, import_files):
    assert_same_result(import_files(CASES[case]).task)


def test_libraries_and_current_syntax_equal_local_call(import_files):
    module = import_files("""
        from typing import Annotated
        import attrs, numpy, pydantic
        from dunnage import File, Sidecars
        type Scores = list[float]
        Bam = Annotated[File, Sidecars(".bai")]
        class Box[T](pydantic.BaseModel):
            model_config = pydantic.ConfigDict(frozen=True)
            item: T
            scores: Scores = pydantic.Field(default_factory=list, max_length=2)
            parent: Box[T] | None = None
            bam: Bam | None = None
            @pydantic.field_validator("scores")
            @classmethod
            def sort(cls, scores): return sorted(scores)
        @attrs.define
        class Legacy:
            size: int = attrs.field(default=1, converter=int)
        @pydantic.validate_call
        def double(x: int): return 2 * x
        def first[T](items: list[T]) -> T: return items[0]
        WEIGHTS, DEFAULT = numpy.arange(3, dtype="float32"), Box[int](item=1)
        def task(): return Box[int](item="2", scores=[2, 1]), DEFAULT, Legacy("3"), double("4"), first(WEIGHTS * 2)
    """)
    assert_same_result(module.task, needs_current_python=True)


def test_lazy_import_is_resolved_only_in_container(import_files):
    source = """
        lazy import imp
        lazy from asynchat import async_chat
        def task(): return imp.__name__, async_chat.__name__
    """  # Python 3.12 removed both modules.
    assert run_shipped(import_files(source).task) == "('imp', 'async_chat')"


def test_function_in_test_module_with_rewritten_assert_is_shipped():
    def task():
        assert len("a") == 1
        return 2

    assert run_shipped(task) == "2"


def test_traceback_has_users_files_and_lines(import_files):
    module = import_files(
        "from helpers import Parser\n\n\ndef task():\n    # A comment\n    return Parser().parse()\n",
        helpers="SIZE = 1\nclass Parser:\n    size = (SIZE\n        + 1)\n    def parse(self):\n        return 1 / 0\n",
    )
    traceback = run_shipped(module.task)
    assert f'File "{module.__file__}", line 6, in task\n    return Parser().parse()' in traceback
    assert 'helpers.py", line 6, in parse\n    return 1 / 0' in traceback


def test_payload_omits_rest_of_file(import_files):
    module = import_files("TOKEN = 'hunter2'\ndef task(): return 1\n")
    assert b"hunter2" not in make_shipper(module.task).ship().payload


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "import threading\nSTATE = {'lock': threading.Lock()}\ndef helper(): return STATE\ndef task(): helper()",
            "task uses helper -> STATE: a value of type _thread.lock cannot be sent",
        ),
        (
            "def make(rows):\n    def task(): return rows\n    return task\ntask = make(x for x in ())",
            "rows: .* generator",
        ),
        ("def task(): return missing", "task uses missing: that name is not defined"),
        ("def task(): return globals().get('X')", "task uses globals"),
        ("exec('def helper(): pass')\ndef task(): helper()", "the source of helper is not available"),
        ("Made = type('Made', (), {})\ndef task(): Made()", "the source of Made is not available"),
        ("from dunnage import File\nDATA = File('a.txt')\ndef task(): return DATA", "DATA: .* Pass it as an input"),
        ("import dunnage\ndef task(): dunnage.gather([])", "gather is part of Dunnage"),
        (
            "from dunnage import ContainerTask\nother = ContainerTask(name='other', image='a', command=['true'])\n"
            "def task(): other()",
            "task uses other: .* Call other tasks from your program",
        ),
        (
            "size = 1\ndef make(size):\n    class Local:\n        sizes = [size]\n        sizes += [2]\n"
            "    return lambda: Local\ntask = make(2)",
            "Local -> size: the class statement uses that local variable of make",
        ),
    ],
)
def test_unshippable_value_raises_error_that_names_it(source, message, import_files):
    with pytest.raises(DefinitionError, match=message):
        make_shipper(import_files(source).task).ship()
