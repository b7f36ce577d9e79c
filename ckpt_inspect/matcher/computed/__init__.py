"""Weights that need arithmetic: decoded codes and factors, folded norms, offsets and padding."""
