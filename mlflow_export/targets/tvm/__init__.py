"""The `tvm` and `android` targets: a graph compiled into one self-contained library."""
