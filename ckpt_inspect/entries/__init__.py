"""What a mapping holds, as immutable data. `mapping` adds the edits, and `exports` the files."""

from .contents import Contents
from .derived import Derived
from .entry import Candidate, Entry
from .reasons import OPEN_STATUSES, STATUSES, Decider, Doubt, DoubtKind, Status

__all__ = [
    "OPEN_STATUSES",
    "STATUSES",
    "Candidate",
    "Contents",
    "Decider",
    "Derived",
    "Doubt",
    "DoubtKind",
    "Entry",
    "Status",
]
