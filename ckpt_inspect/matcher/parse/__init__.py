"""Stage 1: group each side's tensors into layers, with roles and one canonical layout."""
