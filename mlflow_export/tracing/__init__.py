"""Follows users' pandas and NumPy code into a graph. docs/tracing.md describes how."""
