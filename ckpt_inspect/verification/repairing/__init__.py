"""Stage 4: try other mapping entries on the live target until the difference is gone."""
