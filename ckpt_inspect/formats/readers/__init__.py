"""One module for each format that can be read. Each follows `registry.Reader`."""
