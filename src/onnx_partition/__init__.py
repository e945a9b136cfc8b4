"""Predict and cure CPU fallback in ONNX Runtime."""
