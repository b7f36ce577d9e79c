"""LoRA adapters: what their names and configuration say, and the steps that merge them."""
