"""Inputs that a model accepts, ordinary and awkward."""
