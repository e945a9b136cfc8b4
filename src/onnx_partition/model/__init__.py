"""Reads, writes and measures ONNX models. Knows no provider."""
