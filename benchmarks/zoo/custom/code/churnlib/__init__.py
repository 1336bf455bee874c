"""A team's own package, which is logged with `code_paths`."""
