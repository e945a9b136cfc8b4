"""Tools for maintainers. Nothing here is shipped."""
