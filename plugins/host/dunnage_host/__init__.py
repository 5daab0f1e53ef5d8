from dunnage import Offer, hookimpl


@hookimpl
def dunnage_backends() -> list[Offer]:
    return [Offer("host", "dunnage_host.backend:HostBackend")]
