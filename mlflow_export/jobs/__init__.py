"""Between caller and worker: every job and result, the options in them, and the entry points."""
