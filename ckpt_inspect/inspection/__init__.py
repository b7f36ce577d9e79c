"""Look inside checkpoints. Values are read on demand, a piece at a time."""

from .difference import diff
from .health_check import health
from .statistics import stats
from .tensor_plot import plot_tensor
from .training_run import drift

__all__ = ["diff", "drift", "health", "plot_tensor", "stats"]
