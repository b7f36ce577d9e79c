"""Prove a port: record both models, find the first divergence, explain it, repair the mapping."""

from .divergence import Divergence
from .recording import record
from .result import Result
from .trace import Trace
from .verifying import compare_traces, verify

__all__ = ["Divergence", "Result", "Trace", "compare_traces", "record", "verify"]
