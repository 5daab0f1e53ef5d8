"""Convert a recipe's steps to build instructions."""

import base64
import os
import re
import shlex
from collections.abc import Iterator
from urllib.parse import unquote

from dunnage import ImageStep
from dunnage_images.instructions import BuildSecret, Copy, CopyFromMicromamba, Env, Instruction, Run, Workdir
from dunnage_images.sources import Source

MICROMAMBA_IMAGE = "mambaorg/micromamba:2.3.3"
_SUPPORT_DIRECTORY = "/opt/dunnage"
_CONDA_PREFIX = "/opt/conda"
_URL_CREDENTIALS = re.compile(r"(?<=://)(\S+)@")


class StepRenderer:
    """Renders one step. `step_number` makes its directory in the build context and its secret ids unique."""

    def __init__(self, step: ImageStep, step_number: int) -> None:
        self.step = step
        self.source_directory = str(step_number)
        has_source = step.kind in ("file", "folder", "requirements")
        self.source = Source(step.values[0], is_directory=step.kind == "folder") if has_source else None
        self._index_urls = {"PIP_INDEX_URL": step.index_url, "PIP_EXTRA_INDEX_URL": " ".join(step.extra_index_urls)}
        secret_fields = [
            (f"s{step_number}-{index}", secret.read, secret.path, secret.variable)
            for index, secret in enumerate(step.secrets)
        ]
        secret_fields += [
            (f"s{step_number}-{variable}", urls.encode, None, variable)
            for variable, urls in self._index_urls.items()
            if _URL_CREDENTIALS.search(urls)
        ]
        self._secrets = [
            (BuildSecret(secret_id, read_value, path or f"/run/secrets/{secret_id}"), variable)
            for secret_id, read_value, path, variable in secret_fields
        ]
        self.secrets = tuple(secret for secret, _ in self._secrets)

    def render_instructions(self) -> list[Instruction]:
        """Return the step's instructions."""
        step, value = self.step, self.step.values[0]
        match step.kind:
            case "pip":
                return [self._render_pip_install(*step.values)]
            case "requirements":
                path = f"{_SUPPORT_DIRECTORY}/requirements-{self.source_directory}.txt"
                copy_instruction = Copy(self.source_directory, path, is_single_file=True)
                return [copy_instruction, self._render_pip_install("--requirement", path)]
            case "apt":
                install = shlex.join(["apt-get", "install", "--yes", "--no-install-recommends", *step.values])
                script = f"apt-get update; DEBIAN_FRONTEND=noninteractive {install}; rm -rf /var/lib/apt/lists/*"
                return [self._render_run(script)]
            case "conda":
                return self._render_conda_install()
            case "command":
                return [self._render_run(value)]
            case "env":
                self_reference = re.compile(rf"\$(?:{re.escape(step.target)}\b|\{{{re.escape(step.target)}\}})")
                return [Env(step.target, tuple(self_reference.split(value)))]
            case "file" if os.path.basename(step.target) not in ("", ".", ".."):
                return [Copy(self.source_directory, step.target, is_single_file=True)]
            case "file" | "folder":
                return [Copy(self.source_directory, os.path.join(step.target, ""))]
            case "workdir":
                return [Workdir(value)]

    def iter_credential_encodings(self) -> Iterator[bytes]:
        """Yield each encoding in which a tool may log the credentials of a package index."""
        for credentials in _URL_CREDENTIALS.findall(" ".join(self._index_urls.values())):
            user, _, password = credentials.partition(":")
            # The user name may be a token with a dummy password, and pip logs the user name.
            yield from (text.encode() for text in (f"{user}:", password or user, unquote(password or user)))
            yield base64.b64encode(unquote(f"{user}:{password}").encode())

    def _render_pip_install(self, *arguments: str) -> Run:
        command = ["python3", "-m", "pip", "install", "--no-cache-dir", "--no-input", *self.step.options, *arguments]
        # By default Debian's pip does not modify the system Python, which is the only one in an image.
        variables = ["PIP_BREAK_SYSTEM_PACKAGES=1", "PIP_DISABLE_PIP_VERSION_CHECK=1", "PIP_ROOT_USER_ACTION=ignore"]
        # The URLs appear without credentials, so that the image's tag depends on the index and not on its password.
        variables += [
            f"{name}={shlex.quote(_URL_CREDENTIALS.sub('', urls))}" for name, urls in self._index_urls.items() if urls
        ]
        return self._render_run(shlex.join(command), f"export {' '.join(variables)}; ")

    def _render_conda_install(self) -> list[Instruction]:
        micromamba, ca_bundle = f"{_SUPPORT_DIRECTORY}/micromamba", "/etc/ssl/certs/ca-certificates.crt"
        install = [micromamba, "install", "--yes", "--name=base", "--override-channels", "--strict-channel-priority"]
        script = (
            # A slim base has no CA bundle. An existing one is preferred, since it may cover a private channel.
            f"[ -e {ca_bundle} ] || export MAMBA_SSL_VERIFY={_SUPPORT_DIRECTORY}/ca-certificates.crt; "
            f"export MAMBA_ROOT_PREFIX={_CONDA_PREFIX}; mkdir -p {_CONDA_PREFIX}/conda-meta; "
            f"{shlex.join([*install, *self.step.options, *self.step.values])}; rm -rf {_CONDA_PREFIX}/pkgs"
        )
        return [
            CopyFromMicromamba(("/bin/micromamba", ca_bundle), _SUPPORT_DIRECTORY),
            self._render_run(script),
            Env("PATH", (f"{_CONDA_PREFIX}/bin:", "")),
        ]

    def _render_run(self, script: str, preamble: str = "") -> Run:
        exports = "".join(
            f'export {variable}="$(cat {secret.path})"; ' for secret, variable in self._secrets if variable
        )
        return Run(preamble + exports + script, self.secrets)
