"""The `tflite` target: one file of builtin operators, for LiteRT."""
