"""What the graph in a file says about its weights: their layers, and which layer feeds which."""
