"""The hook implementations of this plugin."""

from dunnage import Offer, hookimpl


@hookimpl
def dunnage_image_builders() -> list[Offer]:
    return [Offer("default", "dunnage_images.builder:EngineBuilder")]
