"""Scripts that run in the lab's own interpreters, where neither this project nor onnx need be installed."""
