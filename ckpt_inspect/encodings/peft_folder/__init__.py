"""`ci.open(base, adapter=folder)`: a base model with the adapter that peft saved apart from it."""

from .merging import with_adapter

__all__ = ["with_adapter"]
