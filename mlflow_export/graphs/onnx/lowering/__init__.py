"""The `ai.onnx.ml` operators, written with tensor operators. ONNX Runtime defines their meaning."""
