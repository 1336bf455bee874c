version: 1
rules:
  - model: "iris-*"
    when: {stage: Production}
    to: [onnx]
