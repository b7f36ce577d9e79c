"""Stage 3: name the cause of a difference, from the two traces alone."""
