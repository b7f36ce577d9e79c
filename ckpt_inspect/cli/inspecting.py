"""The commands that inspect one checkpoint."""

from __future__ import annotations

from argparse import Namespace

from ..checkpoint import Checkpoint
from ..errors import CheckpointError
from ..pieces import cut_of
from ..render.tree import amount, composition, dtype_counts, tree
from ..render.units import plural, printable, shape_text, shortened, size_text
from .inputs import opened
from .printing import print_json, print_table, progress_bar

METADATA_ROWS = 40


def show(options: Namespace) -> None:
    checkpoint = opened(options.file, options)
    if options.json:
        from ..formats import listing

        print(listing.dumps(checkpoint).rstrip())
        return
    if options.tree:
        _print_tree(checkpoint)
    elif options.stats:
        _print_stats(checkpoint)
    else:
        _print_tensors(checkpoint)
    _print_summary(checkpoint)


def _print_tensors(checkpoint: Checkpoint) -> None:
    rows = [
        (t.name, shape_text(t.shape), t.dtype, size_text(t.nbytes), cut_of(t))
        for t in checkpoint.values()
    ]
    print_table(rows if any(row[-1] for row in rows) else (row[:-1] for row in rows))


def _print_summary(checkpoint: Checkpoint) -> None:
    """Printed last, so that a long list does not scroll it away."""
    print("\n" + printable(f"{checkpoint.label} ({checkpoint.origin})"))
    print(f"{amount(checkpoint.values())}; {printable(dtype_counts(checkpoint))}".rstrip("; "))
    kinds = composition(checkpoint)
    if list(kinds) != ["weights"]:
        print_table((f"  {kind}", held) for kind, held in kinds.items())
    values = list(checkpoint.metadata.items())
    if values:
        print("metadata")
        print_table(
            (f"  {key}", shortened(str(value), 80)) for key, value in values[:METADATA_ROWS]
        )
    if len(values) > METADATA_ROWS:
        print(f"  and {len(values) - METADATA_ROWS:,} more")
    if checkpoint.incomplete:
        print(printable(checkpoint.incomplete))


def _print_tree(checkpoint: Checkpoint) -> None:
    rows = (found for root in tree(checkpoint) for found in root.walk())
    print_table(
        ("  " * depth + n.label, n.contents, size_text(n.amount.nbytes)) for depth, n in rows
    )


def _print_stats(checkpoint: Checkpoint) -> None:
    from ..inspection import stats

    with progress_bar() as progress:
        frame = stats(checkpoint, progress=progress)
    frame["shape"] = frame["shape"].map(shape_text)
    print_table(frame.itertuples(index=False), list(frame.columns))


def health(options: Namespace) -> None:
    from ..inspection.health_check import Finding, findings, severity_counts

    checkpoint = opened(options.file, options)
    with progress_bar() as progress:
        found = findings(checkpoint, progress)
    severities = [finding.severity for finding in found]
    if options.json:
        print_json(found)
    else:
        print_table(found, Finding._fields)
        verdict = severity_counts(severities)
        print(f"{plural(len(checkpoint), 'tensor')} checked: {verdict or 'nothing found'}.")
    if errors := severities.count("error"):
        raise CheckpointError(f"{checkpoint.label} has {plural(errors, 'error')}.")
