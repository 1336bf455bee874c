"""Frozen TensorFlow graphs: what TensorFlow's sources make and its targets start from."""
