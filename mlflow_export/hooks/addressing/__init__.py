"""Keeps addresses in step with their sources: `goals` reads, `steps` decides, `follower` writes."""
