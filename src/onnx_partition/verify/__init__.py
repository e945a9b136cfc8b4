"""Makes valid inputs, and compares two models' results."""
