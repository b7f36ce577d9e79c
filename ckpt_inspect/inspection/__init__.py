"""Look inside checkpoints. Values are read on demand, a piece at a time."""

from .difference import diff
from .findings import health
from .history import drift
from .pictures import plot_tensor
from .statistics import stats

__all__ = ["diff", "drift", "health", "plot_tensor", "stats"]
