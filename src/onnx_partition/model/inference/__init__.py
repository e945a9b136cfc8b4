"""Infers every value's type, shape and, if it is small, contents. `sizes` and `symbolic` are its two uses."""
