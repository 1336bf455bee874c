"""Writes fitted scikit-learn models and boosters as ONNX, one estimator at a time.

An estimator has a rule here where skl2onnx or onnxmltools would answer differently from it on
some rows, or would use operators that most targets lack. skl2onnx converts the others.
"""
