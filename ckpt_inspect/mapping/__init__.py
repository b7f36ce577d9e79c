"""The mapping: immutable entries, edits, checks and the file."""

from .entry import OPEN_STATUSES, STATUSES, Candidate, Entry, Status
from .mapping import Advisor, Mapping

__all__ = ["OPEN_STATUSES", "STATUSES", "Advisor", "Candidate", "Entry", "Mapping", "Status"]
