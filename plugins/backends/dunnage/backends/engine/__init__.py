"""A complete backend for container engines with a Docker-like API. A plugin implements only `Engine`."""

lazy from dunnage.backends.engine._api import Engine, EngineError, get_response_timeout
lazy from dunnage.backends.engine._backend import EngineBackend
lazy from dunnage.backends.engine._pool import IdlePool, PoolScaler
lazy from dunnage.backends.engine._socket_client import UnixSocketClient
lazy from dunnage.backends.engine._socket_process import SocketProcess, build_ssh_command, open_ssh_tunnel
lazy from dunnage.backends.engine._spec import CPU_PERIOD, ContainerSpec

__all__ = [
    "CPU_PERIOD",
    "ContainerSpec",
    "Engine",
    "EngineBackend",
    "EngineError",
    "IdlePool",
    "PoolScaler",
    "SocketProcess",
    "UnixSocketClient",
    "build_ssh_command",
    "get_response_timeout",
    "open_ssh_tunnel",
]
