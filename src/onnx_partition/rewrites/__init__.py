"""Graph rewrites that remove copies and hazards, and the loop that picks among them."""
