"""Count with the two exported graphs and ONNX Runtime alone, as a C++ or Triton client would. See docs/onnx.md.

Usage: python examples/run_onnx.py model.onnx ssd_deploy/assets/coins.png 305,16,365,72 132,28,179,74
"""

import sys

import cv2
import numpy as np
from onnxruntime import InferenceSession

network = InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
stage = InferenceSession(sys.argv[1].removesuffix(".onnx") + ".objects.onnx", providers=["CPUExecutionProvider"])
photo = cv2.cvtColor(cv2.imread(sys.argv[2]), cv2.COLOR_BGR2RGB)
boxes = np.array([box.split(",") for box in sys.argv[3:]], float)

# The scale rule of docs/network.md.
sides, size = boxes[:, 2:] - boxes[:, :2], np.array(photo.shape[1::-1])
squeeze = np.minimum(1, 3 * (sides[:, ::-1] / sides).max(0))
seen = sides * squeeze
zoom = max(min(24 / seen.min(1).mean(), 128 / seen.max(1).mean()), min(1, 48 / np.sqrt(seen.prod(1)).mean()))
zoom = squeeze * min(zoom, 3)
zoom *= max(1, min(192 / size.min(), 3, 48 / np.sqrt(sides.prod(1)).mean()) / zoom.max())
scaled = np.rint(size * zoom / 32).clip(1).astype(int) * 32
image = cv2.resize(photo, scaled.tolist(), interpolation=cv2.INTER_AREA if zoom.min() < 1 else cv2.INTER_LINEAR)

feed = {
    "image": image[None],
    "boxes": (boxes * np.tile(scaled / size, 2)).astype(np.float32)[None],
    "groups": np.arange(len(boxes), dtype=np.int32)[None],
}
maps = ["density", "centres", "appearance"]
unused_row = np.zeros((1, network.get_inputs()[2].shape[1]), np.float32)
feed |= zip(maps, network.run(maps, feed | {"exemplars": unused_row}), strict=True)
(count,) = stage.run(["count"], feed | {"examples": np.zeros((1, 76), np.float32)})
print(count[0])
