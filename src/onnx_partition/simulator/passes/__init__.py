"""What ONNX Runtime does to a graph once providers have claimed its nodes."""
