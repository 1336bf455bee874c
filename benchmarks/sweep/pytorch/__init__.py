"""The sweep over torch's own list of operators: `python -m benchmarks.sweep.pytorch`."""
