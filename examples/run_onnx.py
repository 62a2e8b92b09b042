"""Run an exported graph with ONNX Runtime alone, as a C++ or Triton client would. See docs/onnx.md.

Usage: python examples/run_onnx.py model.onnx ssd_deploy/assets/coins.png
"""

import sys

import cv2
import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
photo = cv2.cvtColor(cv2.imread(sys.argv[2]), cv2.COLOR_BGR2RGB)
boxes = np.array([[305, 16, 365, 72], [132, 28, 179, 74], [18, 173, 70, 220]], np.float32)

sides, size = boxes[:, 2:] - boxes[:, :2], np.array(photo.shape[1::-1])
scale = min(3, max(24 / sides.min(1).mean(), min(1, 48 / np.sqrt(sides.prod(1)).mean())))
scale = max(scale, min(3, 192 / size.min()))
scaled = np.rint(size * scale / 32).astype(int) * 32
image = cv2.resize(photo, scaled.tolist(), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)

feed = {
    "image": image[None],
    "boxes": (boxes * np.tile(scaled / size, 2)).astype(np.float32)[None],
    "exemplars": np.zeros((1, session.get_inputs()[2].shape[1]), np.float32),
    "groups": np.array([[0, 1, 2]], np.int32),
}
count, encoded = session.run(["count", "encoded"], feed)
print(f"From boxes: {count[0, 0]:.1f}")

# On another image, the encoded exemplars follow one unused box, so they are numbered from 1.
feed = {
    "image": image[None, :, ::-1].copy(),
    "boxes": np.zeros((1, 1, 4), np.float32),
    "exemplars": encoded[0],
    "groups": np.array([[1, 2, 3]], np.int32),
}
print(f"Mirrored, from encoded exemplars: {session.run(['count'], feed)[0][0, 0]:.1f}")
