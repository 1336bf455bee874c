"""One row's values as formulas of its inputs, and the graph that computes them."""
