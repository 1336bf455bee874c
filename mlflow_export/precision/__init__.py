"""In a worker: what the targets share of fp16 and int8."""
