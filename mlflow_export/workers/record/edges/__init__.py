"""Edge rows: inputs that are unlike the example, and on which translations tend to be wrong."""
