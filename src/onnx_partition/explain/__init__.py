"""Reads what ONNX Runtime left behind, a log, a profile or a message, and says what it means."""
