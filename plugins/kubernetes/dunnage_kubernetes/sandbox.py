"""Apply a sandbox to a pod, and verify from inside the pod that the cluster enforces it.

A pod spec has no field to disable the network or to limit the process count. A NetworkPolicy is insufficient, because
many clusters ignore it and any other policy can allow more traffic. So an init container deletes the pod's network
interfaces, which `exec` does not need, and the command's shell sets RLIMIT_NPROC.
"""

import os
import random
import re

from dunnage import Options, Sandbox
from dunnage.errors import DefinitionError
from dunnage_kubernetes.api import Json
from dunnage_kubernetes.scripts import CONTROL_DIR, REQUIRE_PRIMARY, ROOT_ONLY_DIR

NETWORK_INIT_CONTAINER = "dunnage-disconnect"
NOBODY_UID = 65534

_UNUSED_UIDS = range(2**30, 2**31 - 1)
_SUPERVISOR_PROCESS_COUNT = 3  # PRIMARY_MAIN and its two background subshells also run as the command's user
_IFF_UP = 1
# The container runtime's mounts, which are memory-backed or owned by root.
_RUNTIME_MOUNTS = re.compile(r"/(proc|sys|dev)(/.*)?|/etc/(hosts|hostname|resolv\.conf)|/run/(\.containerenv|secrets)")

# If an admission webhook has moved the pod to the host network, the interfaces are the node's and must not be changed.
_DELETE_INTERFACES = """
[ "$POD_IP" != "$HOST_IP" ] || exit 0
for path in /sys/class/net/*; do
  [ ${path##*/} = lo ] || ip link delete ${path##*/} || ip link set ${path##*/} down || :
done
"""

_ULIMIT_TEMPLATE = "{{ ulimit -u {0} || ulimit -p {0}; }} 2>&-"  # dash's flag is -p

# Runs in the primary container before PRIMARY_MAIN, so it may use only shell builtins.
RECORD_STATE = rf"""
(
  while read -r _ path _ flags _; do printf 'mount %s %s\n' "$path" "${{flags%%,*}}"; done < /proc/self/mounts
  while read -r name value _; do printf 'status %s %s\n' "$name" "$value"; done < /proc/self/status
  while read -r line; do
    name=${{line%%:*}} flags=1
    [ "$name" = "$line" ] || {{ read -r flags < "/sys/class/net/$name/flags"; echo link $name $flags; }}
  done < /proc/net/dev
  if ({_ULIMIT_TEMPLATE.format(1)}; : & wait); then echo limit processes no; else echo limit processes yes; fi
) > {CONTROL_DIR}/sandbox-state 2>&-
"""
READ_STATE = f"{REQUIRE_PRIMARY}; cat {CONTROL_DIR}/sandbox-state"


def is_offline(options: Options) -> bool:
    """Return whether `options` disable the pod's network."""
    return bool(options.sandbox) or options.network == "none"


def disable_network(pod_spec: Json, helper: Json) -> None:
    """Add the init container that deletes the pod's network interfaces."""
    if pod_spec.get("hostNetwork"):
        raise DefinitionError("hostNetwork in pod_template cannot be combined with sandbox or network='none'")
    field_paths = {"POD_IP": "status.podIP", "HOST_IP": "status.hostIP"}
    container = {
        "name": NETWORK_INIT_CONTAINER,
        **{key: helper[key] for key in ("image", "imagePullPolicy", "resources")},
        "command": ["sh", "-c", _DELETE_INTERFACES],
        "env": [{"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}} for name, path in field_paths.items()],
        "securityContext": _make_root_context("NET_ADMIN"),
    }
    pod_spec.setdefault("initContainers", []).append(container)


def set_security_contexts(pod_spec: Json, primary: Json, helper: Json) -> None:
    """Restrict `primary`. Run `helper` as root, so that the command can neither hide files from it nor kill it."""
    if pod_spec.get("hostIPC"):
        raise DefinitionError("hostIPC in pod_template cannot be combined with sandbox")
    context = primary["securityContext"]
    context.update(privileged=False, allowPrivilegeEscalation=False, readOnlyRootFilesystem=True, runAsNonRoot=True)
    context["capabilities"] = {"drop": ["ALL"]}
    if "seccompProfile" not in pod_spec.get("securityContext", {}):
        context.setdefault("seccompProfile", {"type": "RuntimeDefault"})
    # The termination log is a world-writable file on the node's disk, so mount it where the command has no access.
    primary["terminationMessagePath"] = f"{ROOT_ONLY_DIR}/termination-log"
    helper["securityContext"] = _make_root_context("DAC_OVERRIDE")


def assign_random_uid(primary: Json) -> None:
    """Replace the user `nobody` with a random uid, because RLIMIT_NPROC counts a user's processes across the node."""
    if primary["securityContext"]["runAsUser"] == NOBODY_UID:
        primary["securityContext"]["runAsUser"] = random.SystemRandom().choice(_UNUSED_UIDS)


def format_process_limit(sandbox: Sandbox) -> str:
    """Return the shell line that applies `sandbox.pids` before the command starts."""
    return f"{_ULIMIT_TEMPLATE.format(sandbox.pids + _SUPERVISOR_PROCESS_COUNT)} || exit 126\n"


def verify_state(report: bytes, options: Options) -> None:
    """Raise DefinitionError unless `report`, the output of RECORD_STATE, has every restriction in `options`."""
    state: dict[str, dict[str, str]] = {section: {} for section in ("mount", "status", "link", "limit")}
    for line in os.fsdecode(report).split("\n")[:-1]:
        section, name, value = line.split(" ", 2)
        state[section][name] = value
    interface_flags, process_status = state["link"], state["status"]
    has_active_interface = any(int(interface_flags[name], 0) & _IFF_UP for name in interface_flags.keys() - {"lo"})
    restrictions = {"network isolation": interface_flags and not has_active_interface}
    if options.sandbox:
        allowed_paths = ("/tmp", options.input_data_dir, options.output_data_dir, CONTROL_DIR)
        writable_paths = [
            path
            for path, access in state["mount"].items()
            if access != "ro"
            and not (path in allowed_paths or path.startswith(CONTROL_DIR) or _RUNTIME_MOUNTS.fullmatch(path))
        ]
        is_read_only = state["mount"] and not writable_paths
        restrictions |= {
            "a non-root user": process_status.get("Uid:", "0") != "0",
            "an empty capability set": process_status.get("CapBnd:") == "0" * 16,
            "no_new_privs": process_status.get("NoNewPrivs:") == "1",
            "a process limit": state["limit"].get("processes") == "yes",
            f"a read-only root (the mount at {', '.join(writable_paths)} is writable)": is_read_only,
        }
    if missing_restrictions := [name for name, is_applied in restrictions.items() if not is_applied]:
        option = "sandbox" if options.sandbox else "network='none'"
        raise DefinitionError(f"the cluster cannot apply {option}: the pod lacks {' and '.join(missing_restrictions)}")


def _make_root_context(capability: str) -> Json:
    return {
        "runAsUser": 0,
        "runAsNonRoot": False,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"], "add": [capability]},
    }
