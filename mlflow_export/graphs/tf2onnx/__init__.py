"""Calls tf2onnx, with the translations that it lacks or gets wrong."""
