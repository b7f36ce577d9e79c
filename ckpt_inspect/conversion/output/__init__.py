"""Write the converted tensors to disk: in parallel, in shards, and atomically."""
