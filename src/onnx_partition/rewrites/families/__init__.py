"""The rewrites, a file for each family. None of them knows any provider."""
