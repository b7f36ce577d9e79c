"""Name an output's files, stage them in a hidden folder, and move them into place."""

from __future__ import annotations

import filecmp
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ...atomic import cannot_write, hidden_beside, publish, sync_file, sync_folder, try_lock
from ...errors import CheckpointError
from ...overwriting import CHECKPOINT, refuse_to_replace

INDEX_ENDING = ".index.json"
RECEIPT_ENDING = ".receipt"
_PREVIOUS = "previous-"


class Destination:
    """`model.ckpt`, or `model.ckpt.index.json` and its shards. Either form replaces the other."""

    def __init__(self, path: Path, force: bool) -> None:
        self.path, self.force = path, force
        self.index = path.with_name(path.name + INDEX_ENDING)
        self.staging = hidden_beside(path, "partial")

    def shard(self, number: int, count: int) -> Path:
        return self.path.with_name(f"{self.path.stem}-{number:05}-of-{count:05}{self.path.suffix}")

    def old_shards(self) -> list[Path]:
        stem, suffix = re.escape(self.path.stem), re.escape(self.path.suffix)
        pattern = re.compile(rf"({_PREVIOUS})*{stem}-\d{{5}}-of-\d{{5}}{suffix}")
        return sorted(p for p in self.path.parent.iterdir() if pattern.fullmatch(p.name))

    def refuse_clashes(self, inputs: Iterable[Path], side_files: Sequence[Path]) -> None:
        """Nothing is replaced without `force`, and an input never is."""
        protected = [*inputs, *side_files]
        own = [p for p in (self.path, self.index, *self.old_shards()) if os.path.lexists(p)]
        copies = [self.path.with_name(path.name) for path in self.to_copy(side_files)]
        for path in (*own, *filter(os.path.lexists, copies)):
            refuse_to_replace(path, CHECKPOINT, protected)
            if not self.force and not self._is_staged(path):
                raise CheckpointError(
                    f"{path} exists already. Pass force=True (--force) to replace it."
                )

    def to_copy(self, side_files: Sequence[Path]) -> list[Path]:
        """The side files that are not in the output's folder yet."""
        pairs = ((path, self.path.with_name(path.name)) for path in side_files)
        return [old for old, new in pairs if not (new.is_file() and filecmp.cmp(old, new, False))]

    def _is_staged(self, path: Path) -> bool:
        """Whether an interrupted run published this shard, but not yet the index."""
        return not self.index.exists() and any(
            path.exists() and path.samefile(staged) for staged in self.staging.iterdir()
        )

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Lock the staging folder, so that only one run writes this output at a time."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            lock = self._lock()
            try:
                self._tidy()
                yield
            finally:
                self._release(lock)
        except OSError as error:
            raise self._with_resume_hint(cannot_write(self.path, error)) from error
        except CheckpointError as error:
            self._with_resume_hint(error)
            raise

    def _release(self, lock: int) -> None:
        with suppress(OSError):
            self._tidy()
        if os.name == "nt":  # there an open file cannot be removed
            os.close(lock)
        with suppress(OSError):
            (self.staging / "lock").unlink()
            self.staging.rmdir()
        if os.name != "nt":
            os.close(lock)

    def _with_resume_hint(self, error: CheckpointError) -> CheckpointError:
        with suppress(OSError):
            if not (self.staging / "lock").exists() and any(self.staging.glob("*.shard")):
                hint = f"Finished shards wait in {self.staging}: convert again, or delete it."
                error.args = (f"{error.args[0]} {hint}",)
        return error

    def _lock(self) -> int:
        if self.staging.is_symlink():
            self.staging.unlink()
        while True:
            self.staging.mkdir(exist_ok=True)
            with suppress(FileNotFoundError):  # another run may just have removed the folder
                flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0)
                lock = os.open(self.staging / "lock", flags, 0o666)
                if try_lock(lock) is False:
                    os.close(lock)
                    raise CheckpointError(
                        f"Another run is writing {self.path}. Wait for it, or choose another name."
                    )
                with suppress(FileNotFoundError):
                    if os.path.samestat(os.fstat(lock), (self.staging / "lock").stat()):
                        return lock
                os.close(lock)

    def _tidy(self) -> None:
        """Remove all but the lock and the finished shards, which a later run can reuse."""
        for path in self.staging.iterdir():
            finished = path.with_suffix(RECEIPT_ENDING).exists() and path.suffix != ".partial"
            if path.name != "lock" and not finished:
                path.unlink(missing_ok=True)

    def forget_shards(self, but: Iterable[Path] = ()) -> None:
        wanted = {path.stem for path in but}
        for receipt in self.staging.glob(f"*{RECEIPT_ENDING}"):
            if receipt.stem not in wanted:
                receipt.unlink()
        self._tidy()

    def temporary(self) -> Path:
        return self.staging / f"{os.urandom(8).hex()}.partial"

    def stage_copies(self, side_files: Sequence[Path]) -> dict[Path, Path]:
        staged = {}
        for path in self.to_copy(side_files):
            sync_file(shutil.copyfile(path, copy := self.temporary()))
            staged[self.path.with_name(path.name)] = copy
        return staged

    def publish_file(self, staged: Path, path: Path) -> None:
        publish(staged, path, replace=self.force)
        sync_folder(path.parent)

    def publish_shards(self, staged: dict[Path, Path], index: str) -> None:
        """Move the shards into place, so that an index never names a mixed or incomplete set."""
        new_index = self._staged_text(index)
        if self.index.exists() and any(map(os.path.lexists, staged)):
            self._move_old_set_aside()
        for path in staged:  # remove all first: a mixed series would open without an index
            path.unlink(missing_ok=True)
        for path, shard in staged.items():
            try:  # a hard link, so that an interrupted run can still resume
                os.link(shard, link := self.temporary())
            except OSError:
                link = shard
            publish(link, path)
        sync_folder(self.path.parent)
        self.publish_file(new_index, self.index)

    def remove_replaced(self, written: Sequence[Path]) -> None:
        """Delete what remains of the old output, which a loader might open instead of the new."""
        for path in (self.path, self.index, *self.old_shards()):
            if self.force and path not in written:
                path.unlink(missing_ok=True)
        self.forget_shards()

    def _move_old_set_aside(self) -> None:
        folder = self.path.parent
        try:
            index = json.loads(self.index.read_bytes())
            named = set(index["weight_map"].values())
            old = [path.name for path in self.old_shards() if path.name in named]
            aside = {name: _PREVIOUS + name for name in old}
            for name in old:
                (folder / aside[name]).unlink(missing_ok=True)
                os.link(folder / name, folder / aside[name])
            index["weight_map"] = {k: aside.get(v, v) for k, v in index["weight_map"].items()}
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            self.index.unlink()  # no hard links, or a broken index: avoid naming a mixed set
        else:
            self.publish_file(self._staged_text(json.dumps(index)), self.index)

    def _staged_text(self, text: str) -> Path:
        (path := self.temporary()).write_bytes(text.encode())
        sync_file(path)
        return path
