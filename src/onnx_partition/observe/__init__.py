"""Reads where a real provider puts each node, and narrows down what it does that was not predicted."""
