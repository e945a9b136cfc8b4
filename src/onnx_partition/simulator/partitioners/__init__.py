"""How providers claim nodes."""
