"""In a worker: rewrites of graphs, and corrected translations between their formats."""
