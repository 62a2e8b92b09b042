"""Checkpoint to ONNX, in each precision."""

ONNX_FORMAT_VERSION = 3
