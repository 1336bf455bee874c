"""From an ONNX file to a flat graph with static shapes."""
