"""Converts nodes from one opset to another, in either direction."""
