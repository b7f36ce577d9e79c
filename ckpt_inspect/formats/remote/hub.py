"""hf://org/name[@revision][/path], through huggingface_hub with its cache and its login."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import huggingface_hub as hub

from ...errors import CheckpointError
from ...storage import ByteSource, LocalFile
from .failures import RefusedError, TransientError, UnreachableError, retried, status_error
from .folder import RemoteFolder
from .web import WebResource

# Helpers that the package documents, but does not mark as exported.
utils: Any = import_module("huggingface_hub.utils")
_ADDRESS = re.compile(
    r"hf://(?:(dataset|space|model)s/)?([\w.-]+(?:/[\w.-]+)?)(?:@(refs/pr/\d+|[^/]+))?(?:/(.*))?"
)


def locate_in_hub(address: str, progress: bool) -> tuple[HubFolder, str]:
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


def _repository(repository: dict[str, Any], label: str, progress: bool) -> HubFolder:
    folder = partial(HubFolder, label=label, progress=progress, repository=repository)
    try:
        info = _asked(label, partial(hub.repo_info, **repository, timeout=30))
    except UnreachableError as error:
        if not (snapshot := _snapshot(**repository)).is_dir():
            raise
        if not hub.constants.HF_HUB_OFFLINE:
            warnings.warn(f"{label} is out of reach; using the cached copy.", stacklevel=1)
        cached = (p.relative_to(snapshot).as_posix() for p in snapshot.rglob("*") if p.is_file())
        caveat = {"": f"Only the cached files were seen. {error}"}
        return folder(commit=snapshot.name, files=frozenset(cached), refusals=caveat)
    files = frozenset(file.rfilename for file in info.siblings or ())
    return folder(commit=info.sha or repository["revision"], files=files)


def _snapshot(repo_id: str, repo_type: str | None, revision: str | None) -> Path:
    """By the cache's documented layout, since `snapshot_download` wants every file there."""
    name = "--".join((f"{repo_type or 'model'}s", *repo_id.split("/")))
    home, revision = Path(hub.constants.HF_HUB_CACHE) / name, revision or "main"
    reference = home / "refs" / revision
    return home / "snapshots" / (reference.read_text().strip() if reference.is_file() else revision)


def _asked(label: str, request: Callable[[], Any]) -> Any:
    def attempt() -> Any:
        try:
            return request()
        except Exception as error:  # the classes depend on the HTTP library that the client uses
            raise _failure(label, error) from None

    return retried(attempt)


def _failure(label: str, error: Exception) -> CheckpointError:
    if isinstance(error, utils.HFValidationError):
        return CheckpointError(f"{label} is not the name of a repository. Check the address.")
    answers = (getattr(cause, "response", None) for cause in (error, error.__cause__))
    answer = next((found for found in answers if found is not None), None)
    if answer is None:
        cause = getattr(error, "strerror", None) or type(error).__name__
        # The client continues a broken download only after a timeout, or in its later versions.
        broke_off = cause in ("ChunkedEncodingError", "RemoteProtocolError", "ReadError")
        return (TransientError if broke_off else UnreachableError)(
            f"Cannot download {label} ({cause}). Check the connection and the disk, and try again."
        )
    failure = status_error(label, answer.status_code, answer.headers.get("Retry-After", ""))
    return _closed(label, failure) if isinstance(failure, RefusedError) else failure


def _closed(label: str, error: RefusedError) -> RefusedError:
    closed = RefusedError(
        f"{label} was not found or is closed to you (HTTP {error.status}). Check the name "
        "and revision; for a private or gated model, accept its terms and run: hf auth login"
    )
    closed.status = error.status
    return closed


@dataclass(frozen=True, kw_only=True)
class HubFolder(RemoteFolder):
    """Pinned to one commit, so that shards cannot come from two versions."""

    repository: dict[str, Any]
    commit: str
    files: frozenset[str] = field(repr=False)
    prefix: str = ""

    def names(self) -> list[str]:
        inside = (path[len(self.prefix) :] for path in self.files if path.startswith(self.prefix))
        return sorted({"".join(path.partition("/")[:2]) for path in inside})

    def inside(self, name: str) -> HubFolder:
        name = name.rstrip("/")
        return replace(self, prefix=f"{self.prefix}{name}/", label=f"{self.label}/{name}")

    def _open(self, name: str) -> ByteSource | None:
        path, label = self.prefix + name, f"{self.label}/{name}"
        if path not in self.files:
            return None
        where = {**self.repository, "filename": path, "revision": self.commit}
        if isinstance(cached := hub.try_to_load_from_cache(**where), str):
            return LocalFile.at(Path(cached))
        download = partial(_download, label, where, self.repository["revision"], self.progress)
        if not name.endswith(".safetensors"):
            return download()
        try:
            return WebResource.at(hub.hf_hub_url(**where), utils.build_hf_headers).opened(download)
        except RefusedError as error:
            raise _closed(label, error) from None


def _download(label: str, where: dict[str, Any], branch: str | None, progress: bool) -> LocalFile:
    silence = not progress and not utils.are_progress_bars_disabled()
    if silence:
        utils.disable_progress_bars()
    try:
        # By branch first, so that the cache records the branch for offline use.
        copy = Path(_asked(label, partial(hub.hf_hub_download, **where | {"revision": branch})))
        if where["revision"] not in copy.parts:
            copy = Path(_asked(label, partial(hub.hf_hub_download, **where)))
    finally:
        if silence:
            utils.enable_progress_bars()
    return LocalFile.at(copy)
