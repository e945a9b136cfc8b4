"""Plans a split and writes it."""
