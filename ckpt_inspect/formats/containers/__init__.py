"""Encodings that several formats are built on: zip, protobuf, HDF5 and encrypted blocks."""
