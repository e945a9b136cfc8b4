"""The Transposes that ONNX Runtime adds and moves while it places a graph."""
