"""The rewrite of 4D convolutions as 2D operators, and the ONNX graph made from it."""

ONNX_FORMAT_VERSION = 1
