from dunnage import Offer, hookimpl


@hookimpl
def dunnage_backends() -> list[Offer]:
    return [Offer("podman", "dunnage_podman.backend:PodmanBackend")]
