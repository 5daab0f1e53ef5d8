"""Parameter references, string interpolation and the limits of JavaScript."""

import pytest

from dunnage.errors import InputError
from dunnage_cwl import javascript
from dunnage_cwl.description.model import Description
from dunnage_cwl.expressions import Evaluator

INPUTS = {"items": [3, 1, 2], "text": "$(inputs.items)", "record": {"b": 1.0, "a b": None}, "tiny": 1e-7}


def make_evaluator(*, has_javascript=True, version="v1.2"):
    library = {"expressionLib": ["var count = 0; function next() { return ++count; }"]}
    requirements = {"InlineJavascriptRequirement": library} if has_javascript else {}
    return Evaluator(Description("file:///t.cwl", version, {"name": "t"}, requirements, [], {}, []), lambda: INPUTS, {})


@pytest.mark.parametrize("has_javascript", [False, True])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$(inputs.items)\n", [3, 1, 2]),
        ("$(inputs.items.length)", 3),
        ("$(inputs['record'][\"a b\"])", None),
        ("$(null)", None),
        ("<$(inputs.text)>", "<$(inputs.items)>"),
        ("$(inputs.record.b) $(inputs.tiny) $(inputs.items[0])", "1 0.0000001 3"),
        ("=$(inputs.record)", '={"a b": null, "b": 1.0}'),
        (r"\$(a) \\$(inputs.items[1]) \t", r"$(a) \1 \t"),
        (r"no \\ expression", r"no \\ expression"),
    ],
)
def test_reference_gives_same_value_with_and_without_javascript(text, expected, has_javascript):
    assert make_evaluator(has_javascript=has_javascript).evaluate(text, "field") == expected


def test_backslash_before_version_1_2_escapes_any_character():
    assert make_evaluator(version="v1.0").evaluate(r"\$1 $(inputs.items[0])", "field") == "$1 3"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$((1 + 2) * 2)", 6),
        ("$(')' + \"(\")", ")("),
        ("${ // it's a }\n return {a: /* } */ 1}; }", {"a": 1}),
        ("$('a)b'.replace(/[)']/, '/') + 4 / 2)", "a/b2"),
        ("$(inputs.missing)", None),
        ("$(inputs.items.sort()[0]) $(inputs.items[0] + 0)", "1 3"),
        ("$(next()) $(next())", "1 1"),
        ("$([typeof require, typeof std, typeof os, typeof process, typeof fetch].join(''))", "undefined" * 5),
    ],
)
def test_javascript_is_scanned_and_isolated(text, expected):
    with make_evaluator() as evaluator:
        assert evaluator.evaluate(text, "field") == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${ while (true); }", "time limit"),
        ("$(/(a*)*b/.test('a'.repeat(99)))", "time limit"),
        ("$('a'.repeat(1e8).length)", "memory limit"),
        ("${ function f() { return f() + 1; } return f(); }", "stack"),
        ("${ undeclared = 1; }", "ReferenceError"),
        ("$(1 / 0)", "not JSON"),
        ("$(1 +)", "SyntaxError"),
    ],
)
def test_failing_javascript_names_field_and_cause(text, expected, monkeypatch):
    if expected == "time limit":
        monkeypatch.setattr(javascript, "TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(javascript, "MAX_MEMORY_BYTES", 2**24)
    with make_evaluator() as evaluator, pytest.raises(InputError, match=f"tool 't', stdout: cannot eval.*{expected}"):
        evaluator.evaluate(text, "stdout")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$(1 + 1)", "InlineJavascriptRequirement"),
        ("$(inputs.item)", "Did you mean"),
        ("$(inputs.items[3])", "index 3"),
    ],
)
def test_invalid_reference_without_javascript_is_rejected(text, expected):
    with pytest.raises(InputError, match=expected):
        make_evaluator(has_javascript=False).evaluate(text, "field")
