"""torch's files: whole modules, state dicts, and the checkpoints of Lightning and Ultralytics."""
