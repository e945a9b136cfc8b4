"""Cuts a model into stages, and holds each to its provider."""
