"""The parts of a TensorFlow checkpoint: its table, and the names in its object graph."""
