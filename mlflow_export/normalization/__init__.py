"""Pre- and post-processing metadata: find it, validate it, and write it."""
