"""ONNX Runtime's steps from a model to placed nodes and copies, a file each."""
