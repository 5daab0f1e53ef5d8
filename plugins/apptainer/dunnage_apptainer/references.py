"""Convert a task's `image` to a local path or to an Apptainer source URI."""

import os

from dunnage.errors import ImageError

_ARCHIVE_PREFIXES = ("docker-archive:", "oci-archive:")
_SIF_PREFIXES = ("oras://", "library://")
_PASSTHROUGH_PREFIXES = ("docker-daemon:", *_SIF_PREFIXES)
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1")


def resolve_local_path(image: str) -> str | None:
    """Return the real path if `image` names a SIF file or a sandbox directory, else None."""
    if image.startswith(("/", "./", "../", "~/")) or (image.endswith(".sif") and ":" not in image):
        return os.path.realpath(os.path.expanduser(image))
    return None


def get_source_uri(image: str) -> str:
    """Return the URI to pull. References are normalized as in Docker, so that equivalent ones share one image."""
    if image.startswith(_ARCHIVE_PREFIXES):
        scheme, _, path = image.partition(":")
        return f"{scheme}:{os.path.abspath(path)}"
    if image.startswith(_PASSTHROUGH_PREFIXES):
        return image
    name, _, digest = image.removeprefix("docker://").partition("@")
    host, slash, path = name.partition("/")
    if not slash or not (host == "localhost" or "." in host or ":" in host):
        host, path = "docker.io", name
    repository, _, tag = path.partition(":")
    if host in ("docker.io", "index.docker.io"):
        host, repository = "docker.io", repository if "/" in repository else f"library/{repository}"
    return f"docker://{host}/{repository}" + (f"@{digest}" if digest else f":{tag or 'latest'}")


def is_sif_source(source_uri: str) -> bool:
    """Return whether the source is a finished SIF, and not an OCI image that Apptainer converts."""
    return source_uri.startswith(_SIF_PREFIXES)


def get_store_key(source_uri: str) -> str:
    """Return the key in the image store. A rewritten archive has a new key, so it is converted under any `pull`."""
    if source_uri.startswith(_ARCHIVE_PREFIXES):
        return f"{source_uri} {get_fingerprint(source_uri.partition(':')[2])}"
    return source_uri


def get_pull_flags(source_uri: str) -> list[str]:
    """Return flags that disable TLS for a loopback registry, as Docker does. Raise ImageError for `localhost/NAME`."""
    host = source_uri.partition("://")[2].partition("/")[0]
    if host == "localhost":
        name = source_uri.removeprefix("docker://")
        raise ImageError(f"it is not in a registry. If Docker has it, use docker-daemon:{name}")
    return ["--no-https"] if host.partition(":")[0] in _LOOPBACK_HOSTS else []


def get_fingerprint(path: str, follow_symlinks: bool = True) -> str:
    """Return a string that changes whenever the file does, and is equal on every host that shares the file."""
    stat_result = os.stat(path, follow_symlinks=follow_symlinks and os.path.exists(path))
    return f"{stat_result.st_ino} {stat_result.st_size} {stat_result.st_mtime_ns} {stat_result.st_ctime_ns}"
