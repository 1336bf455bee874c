# Each kind of condition, a file beside the rules, and options in both spellings.
version: 1
rules:
  - model: "network"
    when: {alias: champion}
    to: [onnx, openvino]
    set: {openvino.precision: fp16, onnx: {opset: 17}}
    samples: rows.csv
    labels: labels.txt
  - model: "net*"
    when: {created_since: 2020-01-01}
    set: {onnx.variant: plain}
  - model: churn
    when: {stage: Production}
    to: onnx, openvino
