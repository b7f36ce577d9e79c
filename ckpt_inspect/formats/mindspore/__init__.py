"""MindSpore's parallel checkpoints: strategies, and the rank files that they describe."""
