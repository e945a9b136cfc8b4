"""Real ONNX Runtime providers on a Linux machine with no GPU. See docs/lab.md."""
