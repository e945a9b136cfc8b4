"""The public functions. Each joins the parts below it."""
