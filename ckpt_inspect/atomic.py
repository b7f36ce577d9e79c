"""Write a file atomically, and remove the temporary files that a killed run left."""

from __future__ import annotations

import errno
import glob
import hashlib
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import CheckpointError
from .overwriting import Kind, refuse_to_replace

_ADVICE = {
    errno.ENOSPC: "Free some space or choose another disk.",
    errno.EDQUOT: "Free some space or choose another disk.",
    errno.EFBIG: "Choose another disk, or write shards.",
    errno.ENOENT: "Check that its folder exists.",
    errno.EISDIR: "Name a file, not a folder.",
    errno.ENAMETOOLONG: "Choose a shorter name.",
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), "Choose a folder you can write to."),
}


def cannot_write(path: Path, error: OSError) -> CheckpointError:
    advice = _ADVICE.get(error.errno or 0, "Check the path and the disk.")
    return CheckpointError(f"Cannot write {path}: {error.strerror or error}. {advice}")


def hidden_beside(path: Path, ending: str) -> Path:
    """A hidden file name next to `path`. A very long name is replaced by its hash."""
    name = os.fsencode(path.name)
    short = path.name if len(name) < 200 else hashlib.sha256(name).hexdigest()
    return path.parent / f".{short}.{ending}"


def try_lock(descriptor: int) -> bool | None:
    """Lock a file until it is closed. False if another holds it; None if the disk has no locks."""
    from filelock import lock_descriptor

    try:
        return lock_descriptor(descriptor, blocking=False)
    except OSError:
        return None


def publish(finished: Path, path: Path, *, replace: bool = True) -> None:
    """Move a finished file to `path`. It takes the permissions of a file that it replaces."""
    if replace:
        with suppress(OSError):
            shutil.copymode(path, finished)
        finished.replace(path)
        return
    try:
        os.link(finished, path)  # unlike a rename, this fails if the name has been taken meanwhile
    except OSError:
        if os.path.lexists(path):
            raise FileExistsError(errno.EEXIST, "another program has just created it") from None
        finished.replace(path)
    finished.unlink(missing_ok=True)


def sync_file(path: Path) -> None:
    with path.open("rb+") as handle:
        os.fsync(handle.fileno())


def sync_folder(folder: Path) -> None:
    """Make renames survive a power cut, except on Windows and some network disks."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def replacing(path: Path, kind: Kind) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` only if the block succeeds."""
    refuse_to_replace(path, kind)
    temporary = hidden_beside(path, f"{os.urandom(4).hex()}.partial")
    try:
        _remove_abandoned(path)
        with temporary.open("xb") as claim:
            if sys.platform != "win32":  # there an open file cannot be removed anyway
                try_lock(claim.fileno())
            yield temporary
            sync_file(temporary)
            if sys.platform == "win32":
                claim.close()
            publish(temporary, path)
        sync_folder(path.parent)
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def _remove_abandoned(path: Path) -> None:
    pattern = glob.escape(hidden_beside(path, "").name) + "[0-9a-f]" * 8 + ".partial"
    for leftover in path.parent.glob(pattern):
        with suppress(OSError):
            with leftover.open("rb+") as handle:
                # An empty one may be a moment old, and not yet locked.
                abandoned = leftover.stat().st_size and try_lock(handle.fileno())
            if abandoned:
                leftover.unlink()


def write_text(path: Path, text: str, kind: Kind) -> Path:
    with replacing(path, kind) as temporary:
        temporary.write_bytes(text.encode())
    return path
