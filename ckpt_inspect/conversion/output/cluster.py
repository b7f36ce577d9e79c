"""Write the shards of an output on a Dask cluster that shares this machine's storage."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from ...computing.casting import Losses
from ...errors import CancelledError, CheckpointError, require
from ...formats.writer import Values
from .shards import Job
from .streaming import Advance

_CONNECT_SECONDS = 10


def run_on_cluster(client: Any, jobs: Sequence[Job], token: Path, advance: Advance) -> list[Losses]:
    """`client` is a Client or a scheduler's address. Deleting the token file stops workers."""
    distributed = require("distributed", "dask", "Converting on a cluster")
    with ExitStack() as stack:
        if isinstance(client, str):
            client = stack.enter_context(_connect(distributed, client))
        elif not isinstance(client, distributed.Client):
            raise CheckpointError("client must be a dask.distributed.Client or an address.")
        _verify_shared(jobs, advance)
        token.touch()
        stack.callback(token.unlink, missing_ok=True)
        # As a partial, the job is opaque to Dask, which would search it for futures.
        futures = [client.submit(partial(_work, job, token), pure=False) for job in jobs]
        stack.callback(_cancel, client, futures)
        try:
            return _gather(dict(zip(futures, jobs, strict=True)), advance)
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise CheckpointError(
                f"The cluster lost a shard for good ({error}). Convert again to resume."
            ) from error


def _connect(distributed: Any, address: str) -> Any:
    try:
        return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise CheckpointError(
            f"Cannot reach a Dask scheduler at {address}: {error}. Check the address."
        ) from error


def _verify_shared(jobs: Sequence[Job], advance: Advance) -> None:
    """Verify each checksum that several shards share once, before the jobs are sent."""
    first_user: dict[int, Job] = {}
    for job in jobs:
        for part in job.parts:
            for checksum in part.tensor.checksums if isinstance(part, Values) else ():
                if first_user.setdefault(id(checksum), job) is not job:
                    checksum.verify(partial(advance, 0))


def _gather(pending: dict[Any, Job], advance: Advance) -> list[Losses]:
    results = []
    while pending:
        time.sleep(0.05)
        advance(0)
        for future in [future for future in pending if future.done()]:
            results.append(future.result())
            advance(pending.pop(future).size)
            future.release()  # or Dask would redo it if its worker died
    return results


def _cancel(client: Any, futures: list[Any]) -> None:
    with suppress(OSError, RuntimeError):
        client.cancel([future for future in futures if not future.done()])


def _work(job: Job, token: Path) -> Losses:
    def stop_without_token(count: int) -> None:
        if not token.exists():
            raise CancelledError("The conversion was stopped.")

    if not token.exists():
        raise CheckpointError(
            f"A worker cannot see {token.parent.parent}. "
            "The source and the output must have the same paths on every machine."
        )
    earlier = job.reused_result()
    return job.run(stop_without_token) if earlier is None else earlier
