"""Evaluate JavaScript in QuickJS, which has no access to files, the network or the environment."""

import json
from collections.abc import Sequence
from typing import Any

import quickjs  # type: ignore[import-untyped]

from dunnage_cwl.scanner import Expression

TIMEOUT_SECONDS = 20.0
MAX_MEMORY_BYTES = 512 * 2**20

# Each expression gets its own copy of an input, which is parsed on first use. Only this closure has the originals.
_PRELUDE = """
(function (global, parse, stringify, define) {
    var texts = {};
    function defineInput(inputs, name) {
        function set(value) {
            define(inputs, name, {value: value, writable: true, enumerable: true, configurable: true});
            return value;
        }
        function get() { return set(parse(texts[name])); }
        define(inputs, name, {get: get, set: set, enumerable: true, configurable: true});
    }
    return function (body, newTexts, self, runtime) {
        texts = newTexts ? parse(newTexts) : texts;
        global.inputs = {};
        for (var name in texts) defineInput(global.inputs, name);
        global.self = parse(self);
        global.runtime = parse(runtime);
        var result = body.call(global);
        return stringify(result === undefined ? null : result, function (key, value) {
            if (typeof value === "function" || (typeof value === "number" && !isFinite(value)))
                throw new TypeError("the result is not JSON data: " + value);
            return value;
        });
    };
})(globalThis, JSON.parse, JSON.stringify, Object.defineProperty)
"""


class JavaScriptEngine:
    """One interpreter. It must be used and released on the thread that created it."""

    def __init__(self, libraries: Sequence[str]) -> None:
        self._library = "\n".join(libraries)
        self._context = quickjs.Context()
        self._context.set_memory_limit(MAX_MEMORY_BYTES)
        self._context.set_time_limit(TIMEOUT_SECONDS)
        self._run = self._context.eval(_PRELUDE)
        self._inputs: object = None

    def evaluate(self, expression: Expression, inputs: dict[str, Any], self_value: Any, runtime: dict[str, Any]) -> Any:
        """Return the value of `expression`, or raise ValueError. `inputs` must be a new dict if it has changed."""
        body = expression.code if expression.is_function_body else f"return ({expression.code}\n);"
        input_texts = "" if inputs is self._inputs else json.dumps({key: json.dumps(inputs[key]) for key in inputs})
        try:
            function = self._context.eval(
                f'(function () {{"use strict";\n{self._library}\n;return (function () {{{body}\n}})();}})'
            )
            result = self._run(function, input_texts, json.dumps(self_value), json.dumps(runtime))
        except quickjs.JSException as error:
            message = str(error).strip().partition("\n")[0]
        else:
            self._inputs = inputs
            return json.loads(result)
        raise ValueError(_explain_limit(message))


def _explain_limit(message: str) -> str:
    if message == "InternalError: interrupted":
        return f"it exceeded the time limit of {TIMEOUT_SECONDS:g} s"
    if message in ("InternalError: out of memory", "null"):  # With no memory left, the engine cannot create an error.
        return f"it exceeded the memory limit of {MAX_MEMORY_BYTES >> 20} MiB"
    return message
