"""The Mapping class: checks, edits and inversion."""

from ..entries import OPEN_STATUSES, STATUSES, Candidate, Doubt, Entry, Status
from .mapping import Advisor, Mapping, MappingLike, as_mapping

__all__ = [
    "OPEN_STATUSES",
    "STATUSES",
    "Advisor",
    "Candidate",
    "Doubt",
    "Entry",
    "Mapping",
    "MappingLike",
    "Status",
    "as_mapping",
]
