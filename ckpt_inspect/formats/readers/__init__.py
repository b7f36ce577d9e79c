"""One module a format. Each is found by being here; `registry.Reader` says what it provides."""
