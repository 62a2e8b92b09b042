"""Checkpoints: the head's tensors and its config in one safetensors file. Reading one runs no code."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ssd_deploy.config import Config
from ssd_deploy.errors import InputError
from ssd_deploy.files import DEFAULT_MODEL, PathLike, write_atomically

FORMAT_VERSION = 3
METADATA_KEY = "ssd_deploy"

Weights = dict[str, np.ndarray]
Ranges = dict[str, tuple[float, float]]


@dataclass
class Checkpoint:
    config: Config
    weights: Weights
    notes: dict[str, Any] = field(default_factory=dict)  # how it was trained, for people to read
    int8_ranges: Ranges = field(default_factory=dict)  # calibrated activation ranges, by tensor name
    scorer: Weights = field(default_factory=dict)  # of the object stage; without one, the count is the density's sum

    def save(self, path: Path) -> None:
        """In float16 where that loses nothing, as for the bundled weights."""
        header = make_header(FORMAT_VERSION, self.config, self.scorer)
        header |= {"notes": self.notes, "int8_ranges": self.int8_ranges}
        with np.errstate(over="ignore"):
            halved = all((value.astype(np.float16) == value).all() for value in self.weights.values())
        dtype = np.float16 if halved else np.float32
        tensors: Weights = {name: np.ascontiguousarray(value, dtype) for name, value in self.weights.items()}
        write_atomically(path, save(tensors, {METADATA_KEY: json.dumps(header)}))

    @classmethod
    def load(cls, path: Path, *, weights: bool = True) -> "Checkpoint":
        """Weights come back as float32. With `weights=False` only the header is read."""
        try:
            with safe_open(path, "numpy") as file:
                header = parse_header((file.metadata() or {}).get(METADATA_KEY), FORMAT_VERSION, path)
                names = file.keys() if weights else []
                tensors = {name: file.get_tensor(name).astype(np.float32) for name in names}
        except SafetensorError as error:
            raise InputError(f"{path} is not a safetensors checkpoint ({error}).") from error
        ranges = _by_stage(header.get("int8_ranges", {}))
        return cls(header["config"], tensors, header.get("notes", {}), ranges, header["scorer"])


def _by_stage(ranges: Ranges) -> Ranges:
    """Format 1 has a range for each level's features. The levels of a stage share one, which holds them all."""
    merged: Ranges = {}
    for name, (low, high) in ranges.items():
        name = re.sub(r"^(enhance\.\d)\.\d\.image$", r"\1.image", name)
        known_low, known_high = merged.get(name, (low, high))
        merged[name] = min(low, known_low), max(high, known_high)
    return merged


def make_header(version: int, config: Config, scorer: Weights) -> dict[str, Any]:
    """What a checkpoint, an ONNX file and an engine's sidecar all hold. The scorer is small enough for JSON."""
    numbers = {name: value.astype(float).round(5).tolist() for name, value in scorer.items()}
    return {"format": version, "config": config.to_dict(), "scorer": numbers}


def parse_header(text: str | None, newest: int, path: Path) -> dict[str, Any]:
    """The JSON that describes a checkpoint, ONNX file or engine, with its `config` and `scorer` restored."""
    try:
        header = json.loads(text or "")
        if header["format"] <= newest:
            scorer = {name: np.array(value, np.float32) for name, value in header.get("scorer", {}).items()}
            return header | {"config": Config.from_dict(header["config"]), "scorer": scorer}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} was not made by ssd-deploy: its description is missing or damaged.") from error
    raise InputError(f"{path} has format {header['format']}; this release reads up to {newest}. Upgrade ssd-deploy.")


def model_path(model: PathLike | None) -> Path:
    """The file that a `--model` value names. None and "default" mean the bundled one."""
    path = DEFAULT_MODEL if model is None or str(model) == "default" else Path(model)
    if path.is_dir():
        path /= "model.safetensors"
    if not path.is_file():
        raise InputError(f"there is no model file at {path}.")
    return path
