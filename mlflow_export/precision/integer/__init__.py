"""int8 for the compiler: standard ONNX, in the form that its integer kernels take.

    folding -> placement -> calibration -> smoothing -> writing

`quantizer` joins the steps.
"""
