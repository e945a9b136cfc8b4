"""Checks a machine's providers, and an application's folder."""
