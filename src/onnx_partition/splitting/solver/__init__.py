"""Chooses a provider for each step, and orders the steps into stages."""
