"""Evaluate a description for one attempt: its command line, environment, streams and work directory."""

import posixpath
from dataclasses import replace

from dunnage.backends import Request
from dunnage.errors import DunnageError, InputError
from dunnage_cwl.arguments import build_command_line
from dunnage_cwl.expressions import Evaluator, format_value
from dunnage_cwl.files import is_valid_name
from dunnage_cwl.inputs import InputObject
from dunnage_cwl.launcher import SETUP_SCRIPT, build_launcher, format_setup_script
from dunnage_cwl.requirements import evaluate_disk_sizes, evaluate_timeout, get_reserved_resources, select_network
from dunnage_cwl.work_directory import WorkDirectory

_TEMPORARY_DIRECTORY = "cwl.tmp"


class Invocation:
    """One attempt of a tool.

    Args:
        request: The core's request, which has no command yet.
        is_isolated: Whether the command has a root directory of its own.

    Attributes:
        request: The complete request.
        streams: The path of each redirected stream, by its name.
    """

    def __init__(self, inputs: InputObject, request: Request, *, is_isolated: bool) -> None:
        self._inputs = inputs
        options = request.options
        self._files: dict[str, bytes | None] = {} if is_isolated else {_TEMPORARY_DIRECTORY: None}
        self._runtime = get_reserved_resources(options.resources) | {
            "outdir": options.output_data_dir,
            "tmpdir": "/tmp" if is_isolated else f"{options.input_data_dir}/{_TEMPORARY_DIRECTORY}",
        }
        with self.open_evaluator(InputError) as evaluator:
            self._runtime |= evaluate_disk_sizes(evaluator)
            inputs.load_values()  # This reports a file that is too large for loadContents, even if nothing reads it.
            setup_path = self._plan_work_directory(evaluator, is_isolated=is_isolated)
            arguments = build_command_line(inputs.values, evaluator)
            self.streams = self._evaluate_streams(evaluator)
            variables = self._evaluate_variables(evaluator)
            timeout = replace(options.timeout, max_runtime=options.timeout.max_runtime or evaluate_timeout(evaluator))
            network = select_network(options, evaluator)
            if any("\0" in text for text in (*arguments, *variables.values())):
                raise evaluator.make_error("command line", "an argument or a variable contains a NUL character")
        plan_files = {path: content for planned in inputs.plan.values() for path, content in planned.files.items()}
        self.request = replace(
            request,
            options=replace(
                options, workdir=options.workdir or options.output_data_dir, timeout=timeout, network=network
            ),
            arguments=arguments,
            variables={name: value for name, value in variables.items() if name not in request.environment},
            files={**request.files, **plan_files, **self._files},
            sources=inputs.plan.sources,
        )
        if launcher := build_launcher(inputs.description.process, self.streams, setup_path, options.output_data_dir):
            self.request = replace(self.request, entrypoint=launcher, arguments=self.request.argv)

    def open_evaluator(self, error_class: type[DunnageError]) -> Evaluator:
        """Return an evaluator that has the inputs and the `runtime` of this attempt."""
        return Evaluator(self._inputs.description, self._inputs.load_values, self._runtime, error_class)

    def _plan_work_directory(self, evaluator: Evaluator, *, is_isolated: bool) -> str | None:
        """Return the container path of the script that fills the work directory, if that is not empty."""
        work_directory = WorkDirectory(self._inputs, evaluator, is_isolated=is_isolated)
        if not (commands := work_directory.format_script()):
            return None
        self._files |= work_directory.files | {SETUP_SCRIPT: format_setup_script(commands)}
        return f"{self._inputs.plan.layout.directory}/{SETUP_SCRIPT}"

    def _evaluate_streams(self, evaluator: Evaluator) -> dict[str, str]:
        streams, process = {}, evaluator.description.process
        for name in ("stdin", "stdout", "stderr"):
            path = evaluator.evaluate_as(process.get(name), name, (str, type(None)))
            if path is None:
                continue
            if name != "stdin" and not is_valid_name(path):
                raise evaluator.make_error(name, f"expected a file name with no slash, got {path!r}")
            streams[name] = posixpath.join(self._runtime["outdir"], path)
        return streams

    def _evaluate_variables(self, evaluator: Evaluator) -> dict[str, str]:
        variables = {"HOME": self._runtime["outdir"], "TMPDIR": self._runtime["tmpdir"]}
        for name, text in (evaluator.description.get_setting("EnvVarRequirement", "envDef") or {}).items():
            variables[name] = format_value(evaluator.evaluate(text, f"envValue of {name}"))
        return variables
