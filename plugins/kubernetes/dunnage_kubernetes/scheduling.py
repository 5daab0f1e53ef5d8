"""The scheduling fields of a pod: resources, tolerations, and node selection by platform and GPU model."""

from dunnage import Options, Resources
from dunnage.errors import DefinitionError
from dunnage_kubernetes.api import Json

_GPU_RESOURCE = "nvidia.com/gpu"
_SPOT_TAINTS = ("cloud.google.com/gke-spot", "kubernetes.azure.com/scalesetpriority")
_GKE_GPU_LABEL = "cloud.google.com/gke-accelerator"
_GKE_PARTITION_LABEL = "cloud.google.com/gke-gpu-partition-size"

# For any other model, GKE's name is `nvidia-` followed by the model in lower case.
_GKE_GPU_NAMES = {
    **{model: f"nvidia-tesla-{model.lower()}" for model in ("T4", "P4", "P100", "V100", "A100")},
    "A100_80G": "nvidia-a100-80gb",
    "H100": "nvidia-h100-80gb",
    "H200": "nvidia-h200-141gb",
}
# NVIDIA's feature discovery uses the driver's product name, which for these models includes the board and memory size.
_A100_80G_PRODUCTS = ["NVIDIA-A100-SXM4-80GB", "NVIDIA-A100-80GB-PCIe"]
_GPU_PRODUCTS = {
    "V100": [f"Tesla-V100-{board}-{memory}GB" for board in ("SXM2", "PCIE") for memory in (16, 32)],
    "A100": ["NVIDIA-A100-SXM4-40GB", "NVIDIA-A100-PCIE-40GB", *_A100_80G_PRODUCTS],
    "A100_80G": _A100_80G_PRODUCTS,
    "H100": ["NVIDIA-H100-80GB-HBM3", "NVIDIA-H100-PCIe", "NVIDIA-H100-NVL"],
    "H200": ["NVIDIA-H200-NVL"],
}


def set_resources(container: Json, resources: Resources, *, is_gke: bool) -> None:
    """Set the requests and limits of `container`. A single value is both the request and the limit."""
    values = {"cpu": resources.cpu, "memory": resources.memory, "ephemeral-storage": resources.disk}
    if gpu := resources.accelerator:
        values[f"nvidia.com/mig-{gpu.partition}" if gpu.partition and not is_gke else _GPU_RESOURCE] = gpu.quantity
    for name, value in values.items():
        if value is not None:
            quantities = value if isinstance(value, tuple) else (value, value)
            for field, quantity in zip(("requests", "limits"), quantities, strict=True):
                container.setdefault("resources", {}).setdefault(field, {})[name] = str(quantity)


def add_node_constraints(pod_spec: Json, options: Options, *, is_gke: bool) -> None:
    """Add the tolerations, node selectors and node affinity that `options` require."""
    gpu = options.resources.accelerator
    taints = [_GPU_RESOURCE] if gpu else []
    if options.interruptible:
        taints += _SPOT_TAINTS
    for taint in taints:
        pod_spec.setdefault("tolerations", []).append({"key": taint, "operator": "Exists"})
    if options.platform:
        system, _, architecture = options.platform.removesuffix("/v8").partition("/")
        if system != "linux" or not architecture.isalnum():
            raise DefinitionError(
                f"on Kubernetes the option platform must be linux/ARCHITECTURE, got {options.platform!r}"
            )
        pod_spec.setdefault("nodeSelector", {}).update({"kubernetes.io/os": system, "kubernetes.io/arch": architecture})
    if gpu and is_gke:
        # Autopilot rejects the labels of other providers, and needs a single-valued selector to choose a machine type.
        labels = {_GKE_GPU_LABEL: gpu.device and _get_gke_gpu_name(gpu.device), _GKE_PARTITION_LABEL: gpu.partition}
        pod_spec.setdefault("nodeSelector", {}).update({label: value for label, value in labels.items() if value})
    elif gpu and gpu.device:
        affinity = pod_spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
        node_selector = affinity.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
        # Terms are ORed and the expressions within a term are ANDed, so combining two lists takes their product.
        node_selector["nodeSelectorTerms"] = [
            {**term, "matchExpressions": [*term.get("matchExpressions", ()), *expressions]}
            for term in node_selector.get("nodeSelectorTerms") or [{}]
            for expressions in _build_gpu_terms(gpu.device)
        ]


def _get_gke_gpu_name(model: str) -> str:
    """Return GKE's label value for `model`. A name that is already in GKE's format is returned unchanged."""
    return _GKE_GPU_NAMES.get(model.upper()) or f"nvidia-{_normalize_model(model).removeprefix('nvidia-')}"


def _build_gpu_terms(model: str) -> list[list[Json]]:
    """Return lists of match expressions. A node has `model` if it satisfies every expression of any one list."""
    normalized = _normalize_model(model)
    names = {model, normalized, _get_gke_gpu_name(model), f"nvidia-{normalized}", f"NVIDIA-{model}", f"Tesla-{model}"}
    names.update(_GPU_PRODUCTS.get(model.upper(), ()))
    karpenter_term = [_make_in_expression("karpenter.k8s.aws/instance-gpu-name", normalized.removesuffix("-80g"))]
    if normalized.endswith("-80g"):
        karpenter_term.append(_make_in_expression("karpenter.k8s.aws/instance-gpu-memory", "81920"))
    labels = ("nvidia.com/gpu.product", "k8s.amazonaws.com/accelerator", _GKE_GPU_LABEL)
    return [karpenter_term, *([_make_in_expression(label, *sorted(names))] for label in labels)]


def _normalize_model(model: str) -> str:
    return model.lower().replace("_", "-")


def _make_in_expression(label: str, *values: str) -> Json:
    return {"key": label, "operator": "In", "values": list(values)}
