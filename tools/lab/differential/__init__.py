"""The differential sweep: rewrites random graphs, and holds each result against its original."""
