"""One module for each format that can be written. Each defines a `writer.Writer` as WRITER."""
