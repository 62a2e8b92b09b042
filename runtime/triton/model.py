"""What Triton's Python backend loads. It can be imported only within that server."""

import json
import os
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from ssd_deploy.boxes import parse_box_text
from ssd_deploy.errors import InputError, SSDError
from ssd_deploy.exemplars import Exemplars
from ssd_deploy.images import load_image
from ssd_deploy.resnet import PATH_VARIABLE
from ssd_deploy.runtime.counting.counter import Counter
from ssd_deploy.runtime.counting.result import Result
from ssd_deploy.runtime.triton.layout import BACKBONE_FILE, CHECKPOINT_FILE


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        folder = Path(arguments["model_repository"], arguments["model_version"])
        os.environ[PATH_VARIABLE] = str(folder / BACKBONE_FILE)
        parameters = json.loads(arguments["model_config"])["parameters"]
        backend, device, precision = (parameters[key]["string_value"] for key in ("backend", "device", "precision"))
        self._counter = Counter(folder / CHECKPOINT_FILE, backend, device, precision)
        # The same file gives the same object, which the counter then need not encode again.
        self._read_exemplars = lru_cache(maxsize=2)(Exemplars.from_bytes)

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._answer(request) for request in requests]

    def _answer(self, request: Any) -> Any:
        try:
            result = self._count({tensor.name(): tensor.as_numpy().item() for tensor in request.inputs()})
        except SSDError as error:
            code = triton.TritonError.INVALID_ARG if isinstance(error, InputError) else triton.TritonError.INTERNAL
            return triton.InferenceResponse(error=triton.TritonError(str(error), code))
        outputs = {
            "count": np.array([result.count], np.float64),
            "points": np.ascontiguousarray(result.points, np.float32),
            "result": np.array([json.dumps(result.to_dict()).encode()], object),
        }
        return triton.InferenceResponse([triton.Tensor(name, array) for name, array in outputs.items()])

    def _count(self, fields: dict[str, Any]) -> Result:
        texts = {name: fields[name].decode(errors="replace") for name in ("boxes", "not", "region") if name in fields}
        boxes, not_boxes = (parse_box_text(texts[name]) if name in texts else None for name in ("boxes", "not"))
        return self._counter.count(
            load_image(fields["image"], fields.get("channel"), fields.get("frame")),
            boxes,
            exemplars=self._read_exemplars(fields["exemplars"]) if "exemplars" in fields else None,
            not_boxes=not_boxes,
            scale=fields.get("scale"),
            region=texts.get("region"),
            min_score=fields.get("min_score"),
        )
