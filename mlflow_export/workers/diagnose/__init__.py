"""After a mismatch: finds the step, and the operator, at which an export goes wrong."""
