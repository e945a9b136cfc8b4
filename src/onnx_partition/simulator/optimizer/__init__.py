"""The graph that providers see: ONNX Runtime's own level-1 optimisation."""
