"""The Mapping class: checks, edits and inversion."""

from ..entries import OPEN_STATUSES, STATUSES, Candidate, Derived, Doubt, Entry, Status
from .mapping import Advisor, Mapping, MappingLike, as_mapping
from .questions import Question

__all__ = [
    "OPEN_STATUSES",
    "STATUSES",
    "Advisor",
    "Candidate",
    "Derived",
    "Doubt",
    "Entry",
    "Mapping",
    "MappingLike",
    "Question",
    "Status",
    "as_mapping",
]
