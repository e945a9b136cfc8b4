"""Reading and writing models, with the weights left on disk."""
