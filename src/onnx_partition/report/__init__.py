"""Shows results as text, JSON, Markdown and HTML. Computes nothing."""
