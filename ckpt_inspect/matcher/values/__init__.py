"""Match by the values, when both sides hold the same trained weights."""
