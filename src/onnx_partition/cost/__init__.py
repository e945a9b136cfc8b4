"""Device profiles and estimates: one price for the rewriter and the planner."""
