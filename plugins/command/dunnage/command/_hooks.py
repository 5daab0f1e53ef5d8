"""The entry point of the plugin."""

from dunnage.hookspecs import hookimpl
from dunnage.plugins import Offer, Priority


@hookimpl
def dunnage_command_compilers() -> list[Offer]:
    return [Offer("default", "dunnage.command._compiler:TemplateCompiler", Priority.BUILT_IN)]
