"""Lazy tensors that are computed from others: their recipes, streamed views and checked casts."""

from .recipe import Recipe, derived_tensor, origins, recipe_of, stored_as, unrounded, with_derived

__all__ = [
    "Recipe",
    "derived_tensor",
    "origins",
    "recipe_of",
    "stored_as",
    "unrounded",
    "with_derived",
]
