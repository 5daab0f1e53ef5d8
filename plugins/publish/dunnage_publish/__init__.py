"""The option `publish`, which puts outputs at paths that the user chooses."""

from dunnage import Offer, hookimpl
from dunnage.plugins import Priority


@hookimpl
def dunnage_options() -> list[Offer]:
    return [
        Offer("publish", "dunnage_publish.option:PUBLISH_OPTION", Priority.BUILT_IN),
        Offer("publish_root", "dunnage_publish.option:ROOT_OPTION", Priority.BUILT_IN),
        Offer("publish_overwrite", "dunnage_publish.option:OVERWRITE_OPTION", Priority.BUILT_IN),
    ]


@hookimpl
def dunnage_output_destinations() -> list[Offer]:
    return [Offer("publish", "dunnage_publish.destination:PublishDestination", Priority.BUILT_IN)]
