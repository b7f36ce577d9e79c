"""Stage 2: compare two traces layer by layer, and find the first value that differs."""
