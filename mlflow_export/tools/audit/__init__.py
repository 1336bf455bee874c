"""For each registered model: the exports that it has, and whether the others would convert."""
