"""Read and write checkpoint files without their frameworks. `registry` finds each format."""
