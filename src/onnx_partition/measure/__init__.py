"""Times models on installed providers, and calibrates a device profile."""
