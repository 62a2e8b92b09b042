"""Running the network: on ONNX Runtime, TensorRT or PyTorch, behind one interface."""

from ssd_deploy.runtime.backends.cache_keys import graph_sources
from ssd_deploy.runtime.backends.choice import RUNNERS, open_backend
from ssd_deploy.runtime.backends.opening import model_kind

__all__ = ["RUNNERS", "graph_sources", "model_kind", "open_backend"]
