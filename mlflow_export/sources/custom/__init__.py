"""Custom pyfuncs: models that are a team's own Python code."""
