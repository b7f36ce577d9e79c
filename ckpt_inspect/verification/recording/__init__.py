"""Stage 1: run a model, and keep each module's inputs and outputs in a trace."""
