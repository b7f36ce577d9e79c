"""One reader for each way of laying a checkpoint out as a folder. See `registry.Layout`."""
