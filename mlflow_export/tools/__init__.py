"""In the caller: the commands that work on a model or an export without making one."""
