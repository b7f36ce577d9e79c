"""Plan how each target tensor is computed: its recipe, and a lazy view that streams it."""
