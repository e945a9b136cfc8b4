"""Runs pipelines, sessions and child processes. Needs only numpy and onnxruntime."""
