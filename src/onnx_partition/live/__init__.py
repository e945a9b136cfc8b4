"""Asks an installed ONNX Runtime what really happens."""
