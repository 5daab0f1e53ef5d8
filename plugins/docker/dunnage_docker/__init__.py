from dunnage import Offer, hookimpl


@hookimpl
def dunnage_backends() -> list[Offer]:
    return [Offer("docker", "dunnage_docker.backend:DockerBackend")]
