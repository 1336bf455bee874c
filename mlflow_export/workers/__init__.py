"""In a worker: the program that each runs, and the steps that serve every source and target."""
