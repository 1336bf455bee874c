"""Recipes in ONNX Runtime's operators, whose own string operators follow other rules."""
