"""Numeric loops that run on each block of values."""
