"""Copy a call's command and inputs into its pod."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from dunnage.backends import RemoteInputs, Request, Source
from dunnage.backends.archives import pack
from dunnage.errors import DefinitionError
from dunnage.storage import is_remote, join_location
from dunnage_kubernetes import sandbox, scripts
from dunnage_kubernetes.helper import HelperContainer
from dunnage_kubernetes.transfers import Transfer, TransferClient


class InputStager:
    """The pod downloads inputs directly if their store supports presigned URLs. This process sends all the others."""

    def __init__(
        self, request: Request, remote_inputs: RemoteInputs, helper: HelperContainer, transfer_client: TransferClient
    ) -> None:
        """List the remote inputs, so that a missing one is rejected before the Job is created."""
        self._request = request
        self._remote_inputs = remote_inputs
        self._helper = helper
        self._transfer_client = transfer_client
        self._is_offline = sandbox.is_offline(request.options)
        self._listings = remote_inputs.get_listings(request.sources)
        self._direct_sources = [source for source in request.sources if self._can_download_directly(source)]
        direct_sources = set(self._direct_sources)
        self._local_sources = self._download_sources(
            [source for source in request.sources if source not in direct_sources]
        )

    def stage_inputs(self, command_script: bytes) -> None:
        """Send `command_script` and all inputs to the pod, whose containers must be running."""
        request, transfer_client = self._request, self._transfer_client
        files = {"command": command_script, **{f"inputs/{path}": content for path, content in request.files.items()}}
        files |= dict.fromkeys(f"outputs/{directory}" for directory in request.output_directories)
        downloads_by_writable: dict[bool, list[Transfer]] = {False: [], True: []}
        for source in self._direct_sources:
            target, uri = f"inputs/{source.target}", source.location
            entries, directories = self._listings[uri]
            files |= dict.fromkeys(f"{target}/{directory}" for directory in sorted(directories))
            downloads_by_writable[source.writable] += [
                Transfer(f"{target}/{entry.key}", join_location(uri, entry.key), entry.version)
                if source.is_dir
                else Transfer(target, uri, entry.version)
                for entry in entries
            ]
        script_output = self._send_archive(files, self._local_sources)
        curl_path, *dropped_variables = script_output.decode(errors="replace").splitlines()
        if dropped_variables:
            raise DefinitionError(
                f"the shell of the helper image would drop {', '.join(dropped_variables)} from the command's "
                "environment. Use the default image, or another with upstream busybox."
            )
        transfer_client.is_enabled = bool(curl_path) and not self._is_offline
        if not all(
            transfer_client.download_files(transfers, writable=writable)
            for writable, transfers in downloads_by_writable.items()
        ):
            stale_paths = [f"inputs/{source.target}" for source in self._direct_sources if source.is_dir]
            self._send_archive({}, self._download_sources(self._direct_sources), stale_paths)

    def _can_download_directly(self, source: Source) -> bool:
        if self._is_offline or not is_remote(source.location):
            return False
        entries, _ = self._listings[source.location]
        is_versioned = all(entry.version for entry in entries)
        return is_versioned and self._transfer_client.can_presign(source.location, source.is_dir)

    def _download_sources(self, sources: Sequence[Source]) -> list[Source]:
        """Download the remote ones of `sources` to this machine, and return all with local locations."""
        local_paths = self._remote_inputs.download(sources)
        return [replace(source, location=local_paths.get(source.location, source.location)) for source in sources]

    def _send_archive(
        self, files: Mapping[str, bytes | None], sources: Sequence[Source], stale_paths: Iterable[str] = ()
    ) -> bytes:
        """Delete `stale_paths` in the pod, extract `files` and `sources` there, and return the script's output."""
        helper = self._helper
        archive_sources = [replace(source, target=f"inputs/{source.target}") for source in sources]
        is_root = bool(sources and helper.run_script("determine the command's user", scripts.CHECK_ROOT))
        directories_archive = scripts.DIRECTORIES_ARCHIVE if any(source.is_dir for source in sources) else ""

        def send_once() -> bytes:
            archive = pack(files, archive_sources, for_any_user=not is_root, directories_archive=directories_archive)
            return b"".join(helper.stream_stdout("store the inputs", scripts.STAGE_INPUTS, *stale_paths, stdin=archive))

        return helper.call_with_retries(send_once)
