"""`Pipeline`, with its sessions and workers. Needs only NumPy and ONNX Runtime."""
