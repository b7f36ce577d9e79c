"""The parts of the readers in `layouts/` for what torch and DeepSpeed save from many ranks."""
