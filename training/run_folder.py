"""What a training run leaves in its folder: checkpoints, the state to resume from, the log and its plot."""

import csv
import io
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ssd_deploy.checkpoint import METADATA_KEY, parse_header
from ssd_deploy.config import Config
from ssd_deploy.errors import InputError
from ssd_deploy.files import atomic, write_atomically
from ssd_deploy.training.recipe import Recipe

STATE_FORMAT_VERSION = 4
COLUMNS = (
    "step",
    "seconds",
    "learning_rate",
    "loss",
    "train_mae",
    "images_per_second",
    "skipped",
    "val_mae",
    "val_rmse",
)


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0
    skipped: int = 0
    best_mae: float | None = None
    rows: list[dict[str, float]] = field(default_factory=list)


@dataclass
class SavedState:
    config: Config
    recipe: Recipe
    progress: Progress
    tensors: dict[str, Tensor]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = path / "model.safetensors"
        self.last = path / "last.safetensors"
        self.state = path / "resume.state"

    @property
    def in_use(self) -> bool:
        return self.state.exists() or self.model.exists() or self.last.exists()

    def save_state(self, state: SavedState) -> None:
        """One file, so that a kill cannot leave the weights and the optimiser at different steps."""
        header = {
            "format": STATE_FORMAT_VERSION,
            "config": state.config.to_dict(),
            "recipe": asdict(state.recipe),
            "progress": asdict(state.progress),
        }
        tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in state.tensors.items()}
        write_atomically(self.state, save(tensors, {METADATA_KEY: json.dumps(header)}))

    def load_state(self) -> SavedState:
        try:
            with safe_open(self.state, "pt") as file:
                header = parse_header((file.metadata() or {}).get(METADATA_KEY), STATE_FORMAT_VERSION, self.state)
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except SafetensorError as error:
            raise InputError(f"{self.state} is damaged ({error}). Start anew with --init {self.last}.") from error
        recipe: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in header["recipe"].items()}
        return SavedState(header["config"], Recipe(**recipe), Progress(**header["progress"]), tensors)

    def write_log(self, rows: list[dict[str, float]]) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, COLUMNS)
        writer.writeheader()
        writer.writerows({key: f"{value:.7g}" for key, value in row.items()} for row in rows)
        write_atomically(self.path / "log.csv", text.getvalue())

    def plot(self, rows: list[dict[str, float]]) -> None:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(10, 4), layout="constrained")
        for axes, columns in zip(figure.subplots(1, 2), (["loss"], ["train_mae", "val_mae"]), strict=True):
            for column in columns:
                if known := [(row["step"], row[column]) for row in rows if column in row]:
                    axes.plot(*zip(*known, strict=True), marker="o" if column == "val_mae" else "", label=column)
                    axes.legend()
            axes.set_xlabel("step")
            axes.grid(alpha=0.3)
        with atomic(self.path / "curves.png") as scratch:
            figure.savefig(scratch)
