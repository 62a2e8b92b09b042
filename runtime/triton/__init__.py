"""Serving whole counts from NVIDIA Triton, through its Python backend."""
