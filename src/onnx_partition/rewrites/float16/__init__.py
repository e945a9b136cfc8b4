"""Converts a model to float16, but for what would overflow, lose too much or be placed worse."""
