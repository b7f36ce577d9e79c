"""The widgets that `ci.workbench` assembles and returns."""
