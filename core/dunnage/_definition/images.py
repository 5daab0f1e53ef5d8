"""Container images: a reference to one that exists, or a recipe that a plugin builds."""

import copy
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dunnage._definition.image_steps import ImageStep, Secrets, make_pip_step, to_str_tuple
from dunnage.errors import DefinitionError

StrPath = str | os.PathLike[str]

_PATH_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_PATTERNS_AND_EXAMPLES = {
    "name": (rf"{_PATH_PART}(?:/{_PATH_PART})*", "my-tools"),
    "registry": (rf"[A-Za-z0-9.-]+(?::\d+)?(?:/{_PATH_PART})*", "registry.example.org/team"),
    "platform": (r"\w+/\w+(?:/\w+)?", "linux/amd64"),
}


@dataclass(frozen=True, init=False, repr=False)
class Image:
    """An image that exists, named by tag, digest or id, or a recipe for one, which is built at its first call.

    An Image is immutable: each `with_` method returns a new one. Relative paths start at the current directory.

    Attributes:
        base: The reference that it starts from, or "" if it starts from a Dockerfile.
        dockerfile: The absolute path of the Dockerfile that it starts from, or "".
        steps: The build steps that follow, in order.
        registry: Where it is pushed when a cluster needs it.
        name: The name that a built image gets, before its tag.
        platform: Its target platform. By default it is the task's `platform`, or else the engine's.
    """

    base: str
    dockerfile: str = ""
    steps: tuple[ImageStep, ...] = ()
    registry: str | None = None
    name: str = "dunnage"
    platform: str | None = None

    def __init__(self, uri: str) -> None:
        if not isinstance(uri, str) or not uri or any(c.isspace() or c in "?#%" for c in uri):
            raise DefinitionError(f"image must be a reference such as 'busybox:1.36', not {uri!r}")
        vars(self)["base"] = uri

    @property
    def is_recipe(self) -> bool:
        """Whether it has to be built."""
        return bool(self.steps or self.dockerfile or self.platform)

    @property
    def uri(self) -> str:
        """Its reference. A recipe has none until it is built, so this raises DefinitionError for one."""
        if self.is_recipe:
            raise DefinitionError(f"the image {self} has no reference until it is built. `dunnage build` prints one.")
        return self.base

    @classmethod
    def from_base(cls, image_uri: str) -> Image:
        """Start from an image that exists."""
        return cls(image_uri)

    @classmethod
    def from_debian_base(
        cls,
        python_version: tuple[int, int] | None = None,
        flyte_version: None = None,
        install_flyte: bool = False,
        registry: str | None = None,
        registry_secret: None = None,
        name: str | None = None,
        platform: str | tuple[str, ...] | None = None,
    ) -> Image:
        """Start from the official slim Debian image of a Python version, by default the running one."""
        hint = "A container needs no Flyte. If yours does, add it with with_pip_packages."
        _reject_flyte_arguments(hint, flyte_version=flyte_version, install_flyte=install_flyte)
        major, minor = python_version or sys.version_info[:2]
        return cls(f"python:{major}.{minor}-slim").clone(registry, registry_secret, name, platform=platform)

    @classmethod
    def from_dockerfile(
        cls,
        file: StrPath,
        registry: str | None = None,
        name: str | None = None,
        platform: str | tuple[str, ...] | None = None,
    ) -> Image:
        """Start from what a Dockerfile builds. Its directory is the build's context."""
        image = cls("scratch")._replace(base="", dockerfile=os.path.abspath(file))
        return image.clone(registry=registry, name=name, platform=platform)

    def clone(
        self,
        registry: str | None = None,
        registry_secret: None = None,
        name: str | None = None,
        base_image: str | None = None,
        python_version: None = None,
        addl_layer: None = None,
        extendable: bool | None = None,
        platform: str | tuple[str, ...] | None = None,
    ) -> Image:
        """Return the same recipe with another registry, name, base or platform."""
        _reject_flyte_arguments("Log in with `docker login` or `podman login`.", registry_secret=registry_secret)
        _reject_flyte_arguments("Choose it in from_debian_base.", python_version=python_version)
        _reject_flyte_arguments(
            "Any image can be extended by its with_ methods.", addl_layer=addl_layer, extendable=extendable is False
        )
        platforms = to_str_tuple("platform", platform or ())
        if len(platforms) > 1:
            raise DefinitionError(f"platform: an image is built for one platform, not for {' and '.join(platforms)}")
        arguments = {"registry": registry, "name": name, "platform": next(iter(platforms), None)}
        changes = {field: value for field, value in arguments.items() if value is not None}
        for field, value in changes.items():
            pattern, example = _PATTERNS_AND_EXAMPLES[field]
            if not isinstance(value, str) or not re.fullmatch(pattern, value, re.ASCII):
                raise DefinitionError(f"an image's {field} must be written like {example!r}")
        if base_image is not None:
            changes.update(base=Image(base_image).base, dockerfile="")
        return self._replace(**changes)

    def with_pip_packages(
        self,
        *packages: str,
        index_url: str | None = None,
        extra_index_urls: str | Sequence[str] | None = None,
        pre: bool = False,
        extra_args: str | None = None,
        secret_mounts: Secrets = None,
    ) -> Image:
        """Install packages with the pip of the image's `python3`. `extra_args` is split as a shell splits it."""
        return self._add_steps(
            make_pip_step("pip", packages, index_url, extra_index_urls, pre, extra_args, secret_mounts)
        )

    def with_requirements(
        self,
        file: StrPath,
        index_url: str | None = None,
        extra_index_urls: str | Sequence[str] | None = None,
        pre: bool = False,
        extra_args: str | None = None,
        secret_mounts: Secrets = None,
    ) -> Image:
        """Install what a requirements file lists. The other arguments are those of `with_pip_packages`."""
        paths = _to_absolute_paths(file)
        return self._add_steps(
            make_pip_step("requirements", paths, index_url, extra_index_urls, pre, extra_args, secret_mounts)
        )

    def with_apt_packages(self, *packages: str, secret_mounts: Secrets = None) -> Image:
        """Install Debian or Ubuntu packages, without those that they only recommend."""
        return self._add_steps(ImageStep.create("apt", packages, secrets=secret_mounts))

    def with_conda_packages(
        self, *packages: str, channels: str | Sequence[str] = "conda-forge", secret_mounts: Secrets = None
    ) -> Image:
        """Install conda packages in /opt/conda, whose programs come first on the PATH. The base needs no conda."""
        options = [f"--channel={channel}" for channel in to_str_tuple("channels", channels)]
        return self._add_steps(ImageStep.create("conda", packages, options=options, secrets=secret_mounts))

    def with_commands(self, commands: str | Sequence[str], secret_mounts: Secrets = None) -> Image:
        """Run each command with `/bin/sh -e`."""
        return self._add_steps(
            *(ImageStep.create("command", [text], secrets=secret_mounts) for text in to_str_tuple("commands", commands))
        )

    def with_env_vars(self, env_vars: Mapping[str, str]) -> Image:
        """Set variables. A value is plain text, except that `$NAME` in NAME's own value gives its earlier value."""
        return self._add_steps(*(ImageStep.create("env", [value], target=name) for name, value in env_vars.items()))

    def with_source_file(self, src: StrPath | Sequence[StrPath], dst: str = ".") -> Image:
        """Copy a file to `dst`, or into it if it is a directory or ends in a slash. A list always goes into it."""
        paths = _to_absolute_paths(src)
        if len({os.path.basename(path) for path in paths}) < len(paths):
            raise DefinitionError(
                f"with_source_file: two of the files have the same name, and would collide in {dst!r}"
            )
        target = dst if isinstance(src, str | os.PathLike) else os.path.join(dst, "")
        return self._add_steps(*(ImageStep.create("file", [path], target=target) for path in paths))

    def with_source_folder(self, src: StrPath, dst: str = ".", copy_contents_only: bool = False) -> Image:
        """Copy a directory's content into `dst`, except what the nearest `.dockerignore` excludes.

        With no `dst`, the directory itself goes into the working directory, unless `copy_contents_only` is set.
        """
        [path] = _to_absolute_paths(src)
        target = os.path.basename(path) if dst == "." and not copy_contents_only else dst
        return self._add_steps(ImageStep.create("folder", [path], target=target))

    def with_workdir(self, workdir: str) -> Image:
        """Set the working directory, for later steps and for the container."""
        return self._add_steps(ImageStep.create("workdir", [workdir]))

    def __str__(self) -> str:
        return " + ".join([self.base or self.dockerfile, *map(str, self.steps)])

    def __repr__(self) -> str:
        return f"<Image {self}>" if self.is_recipe else f"Image(uri={self.base!r})"

    def _add_steps(self, *steps: ImageStep) -> Image:
        return self._replace(steps=(*self.steps, *(step for step in steps if step.values)))

    def _replace(self, **changes: Any) -> Image:
        image = copy.copy(self)
        vars(image).update(changes)
        return image


def _to_absolute_paths(paths: StrPath | Sequence[StrPath]) -> list[str]:
    return [os.path.abspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def _reject_flyte_arguments(hint: str, **arguments: object) -> None:
    for name in filter(arguments.get, arguments):
        raise DefinitionError(f"an Image cannot apply the Flyte SDK's {name}. {hint}")
