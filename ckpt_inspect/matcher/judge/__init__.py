"""Stage 3: decide which pairs are sure, and which way round square matrices are stored."""
