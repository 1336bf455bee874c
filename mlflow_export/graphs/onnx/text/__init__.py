"""Operations on strings and dates: their stored form, and their forms in ONNX operators."""
