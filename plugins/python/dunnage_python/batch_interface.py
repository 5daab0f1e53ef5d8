"""The option `batch_size`, and the interface that callers see of a function that takes and returns lists."""

import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeAliasType, get_args, get_origin

from dunnage import NativeInterface
from dunnage.errors import DefinitionError
from dunnage.hookspecs import OptionSpec


def _parse_batch_size(name: str, value: Any) -> int:
    if type(value) is not int or value < 1:
        raise DefinitionError(f"{name} must be an int >= 1, got {value!r}")
    return value


# A Python task removes it before a backend sees it, so every backend rejects it on any other task.
BATCH_SIZE_OPTION = OptionSpec(
    None, _parse_batch_size, in_cache_key=False, in_container_key=False, is_backend_option=True
)


def build_item_interface(function: Callable[..., Any]) -> NativeInterface:
    """Return the interface of `function` with each `list[T]` replaced by `T`."""
    name, interface = function.__name__, NativeInterface.from_callable(function)
    if not interface.inputs:
        raise DefinitionError(f"{name}: with batch_size, the function needs at least one parameter")
    annotations = {}
    for parameter, (hint, default) in interface.inputs.items():
        annotations[parameter] = _get_item_type(hint, f"{name}: with batch_size, parameter {parameter!r}")
        if default is not inspect.Parameter.empty:
            raise DefinitionError(f"{name}: with batch_size, parameter {parameter!r} cannot have a default")
    if interface.outputs:
        annotations["return"] = _get_item_type(interface.result_type, f"{name}: with batch_size, the result")

    def item_function() -> None: ...

    vars(item_function)["__signature__"] = inspect.signature(function)
    item_function.__annotations__, item_function.__doc__ = annotations, function.__doc__
    return NativeInterface.from_callable(item_function)


def _get_item_type(hint: Any, subject: str) -> Any:
    if isinstance(hint, TypeAliasType):
        return _get_item_type(hint.__value__, subject)
    if get_origin(hint) is Annotated:
        return Annotated[_get_item_type(hint.__origin__, subject), *hint.__metadata__]
    if get_origin(hint) not in (list, Sequence) or not get_args(hint):
        actual = "it has no annotation" if hint is inspect.Parameter.empty else f"got {inspect.formatannotation(hint)}"
        raise DefinitionError(f"{subject} must be a list[T], with one item for each call: {actual}")
    return get_args(hint)[0]
