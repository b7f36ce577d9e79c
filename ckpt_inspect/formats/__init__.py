"""Checkpoint files without their frameworks: `readers/` and `writers/` hold one file a format."""
