"""Chooses a placement, and cuts it into stages."""
