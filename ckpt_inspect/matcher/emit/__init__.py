"""Stage 4: write an entry for each target tensor, and offer other candidates for it."""
