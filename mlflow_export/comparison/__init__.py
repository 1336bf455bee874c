"""In a worker: when two answers count as the same, and the golden data."""
