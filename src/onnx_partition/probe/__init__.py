"""Writes a provider's rules from its installed build."""
