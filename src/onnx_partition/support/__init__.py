"""Child processes, text, safe writing and the checking of fields. Needs only NumPy and ONNX Runtime."""
