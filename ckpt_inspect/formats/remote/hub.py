"""hf://org/name[@revision][/path], through huggingface_hub with its cache and its login."""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import huggingface_hub as hub

from ...errors import CheckpointError
from ...storage import ByteSource, LocalFile
from ..folders import LocalFolder, confine_name
from ..input_file import Folder
from .ranged import Probe

# Helpers that the package documents, but does not mark as exported.
utils: Any = import_module("huggingface_hub.utils")
_ADDRESS = re.compile(
    r"hf://(?:(dataset|space|model)s/)?([\w.-]+(?:/[\w.-]+)?)(?:@(refs/pr/\d+|[^/]+))?(?:/(.*))?"
)


def locate_in_hub(address: str, progress: bool) -> tuple[Folder, str]:
    match = _ADDRESS.fullmatch(address.rstrip("/"))
    if not match:
        raise CheckpointError(f"{address} is not of the form hf://org/name[@revision][/file].")
    kind, name, revision, path = match.groups()
    repository = {"repo_id": name, "repo_type": kind, "revision": revision and unquote(revision)}
    folder = _repository(repository, f"hf://{name}", progress)
    *parents, last = (path or "").split("/")
    for parent in parents:
        folder = folder.inside(parent)
    return folder, last


def _repository(repository: dict[str, Any], label: str, progress: bool) -> Folder:
    try:
        info: Any = hub.repo_info(**repository, timeout=30)
    except Exception as error:  # the classes depend on the HTTP library that the client uses
        if _status(error) < 500:
            raise _failed(label, error) from None
        try:
            snapshot = hub.snapshot_download(**repository, local_files_only=True)
        except Exception:
            raise _failed(label, error) from None
        if not hub.constants.HF_HUB_OFFLINE:
            warnings.warn(f"{label} is out of reach; using the cached copy.", stacklevel=1)
        return LocalFolder(Path(snapshot))
    files = frozenset(file.rfilename for file in info.siblings or ())
    return HubFolder(repository, info.sha or repository["revision"], files, label, progress)


def _status(error: Exception) -> int:
    if isinstance(error, utils.HFValidationError):
        return 400
    return getattr(getattr(error, "response", None), "status_code", 500)


def _failed(label: str, error: Exception) -> CheckpointError:
    if _status(error) < 500:
        return CheckpointError(
            f"{label} was not found or is closed to you (HTTP {_status(error)}). Check the name "
            "and revision; for a private or gated model, accept its terms and run: hf auth login"
        )
    cause = getattr(error, "strerror", None) or type(error).__name__
    return CheckpointError(
        f"Cannot download {label} ({cause}). Check the connection and the disk, and try again."
    )


@dataclass(frozen=True)
class HubFolder:
    """Pinned to one commit, so that shards cannot come from two versions."""

    repository: dict[str, Any]
    commit: str
    files: frozenset[str] = field(repr=False)
    label: str
    progress: bool
    prefix: str = ""

    def names(self) -> list[str]:
        inside = (path[len(self.prefix) :] for path in self.files if path.startswith(self.prefix))
        return sorted({"".join(path.partition("/")[:2]) for path in inside})

    def file(self, name: str) -> ByteSource | None:
        path = self.prefix + name
        if path not in self.files:
            return None
        where = {**self.repository, "filename": path, "revision": self.commit}
        if isinstance(cached := hub.try_to_load_from_cache(**where), str):
            return LocalFile.at(Path(cached))
        download = partial(self._download, path)
        if not name.endswith(".safetensors"):
            return download()
        return Probe.of(hub.hf_hub_url(**where), utils.build_hf_headers).opened(download)

    def confine(self, name: str, asker: str) -> None:
        confine_name(name, asker)

    def inside(self, name: str) -> HubFolder:
        name = name.rstrip("/")
        return replace(self, prefix=f"{self.prefix}{name}/", label=f"{self.label}/{name}")

    def is_link(self, name: str) -> bool:
        return False

    def _download(self, path: str) -> LocalFile:
        silence = not self.progress and not utils.are_progress_bars_disabled()
        if silence:
            utils.disable_progress_bars()
        try:
            # By branch first, so that the cache records the branch for offline use.
            copy = Path(hub.hf_hub_download(**self.repository, filename=path))
            if self.commit not in copy.parts:
                pinned = {**self.repository, "revision": self.commit}
                copy = Path(hub.hf_hub_download(**pinned, filename=path))
        except Exception as error:
            raise _failed(f"{path} of {self.label}", error) from None
        finally:
            if silence:
                utils.enable_progress_bars()
        return LocalFile.at(copy)
