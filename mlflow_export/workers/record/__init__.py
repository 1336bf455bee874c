"""The source worker: loads the model, records its answers, and writes its graph."""
