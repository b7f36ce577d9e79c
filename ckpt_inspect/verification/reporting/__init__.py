"""Stage 5: the result, with its table, notes and notebook view."""
