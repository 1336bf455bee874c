"""What OpenVINO's `compile_model` must be given, since the IR cannot hold it.

Left to itself, OpenVINO computes in bfloat16 or float16 on some CPUs, and rounds the inputs of
layers with compressed weights to 8 bits.
"""

CONFIG = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}
