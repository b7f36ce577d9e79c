"""Stage 2: score every pair of layers, and solve the assignment problem."""
