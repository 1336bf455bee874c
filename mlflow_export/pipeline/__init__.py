"""In the caller: the five steps of an export, which `run` goes through."""
