"""A task's inputs, as parameters that flags and sheets provide."""

from dunnage import NativeInterface
from dunnage_cli.loader import Target
from dunnage_formats.sheets import Parameter, Parameters


def build_parameters(task: Target) -> Parameters:
    """Return a parameter for each input of `task`."""
    parameters = []
    for name, (python_type, default) in task.interface.inputs.items():
        transformer = task.engine.transformer(python_type)
        if default is NativeInterface.has_default:
            default = transformer.to_python_value(task.interface.remote_defaults[name])
        parameters.append(Parameter(name, transformer, default, "input"))
    return Parameters(parameters)
