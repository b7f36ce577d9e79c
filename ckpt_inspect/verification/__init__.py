"""Prove a port: record both models, find the first divergence, explain it, repair the mapping."""

from .explaining.divergence import Divergence
from .porting import port
from .recording.runner import record
from .recording.trace import Trace
from .reporting.result import Result
from .verifying import compare_traces, verify

__all__ = ["Divergence", "Result", "Trace", "compare_traces", "port", "record", "verify"]
