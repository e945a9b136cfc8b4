"""The rewrites (under `families`), the editing layer, and the search that picks among them."""
