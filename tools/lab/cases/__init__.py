"""Generators of the models that the sweeps try."""
