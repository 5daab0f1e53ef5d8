"""Run Dunnage tasks as Kubernetes Jobs."""

from dunnage import Offer, hookimpl


@hookimpl
def dunnage_backends() -> list[Offer]:
    return [Offer("kubernetes", "dunnage_kubernetes.backend:KubernetesBackend")]
