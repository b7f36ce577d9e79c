"""One file for each way of storing a weight. It defines `STAGE` and `find`, as `Scheme` says."""
