"""`export --triton`: a model repository whose one model is the whole pipeline."""

from pathlib import Path

from ssd_deploy.checkpoint import Checkpoint
from ssd_deploy.errors import InputError
from ssd_deploy.files import sha256, write_atomically
from ssd_deploy.outputs import is_checkpoint, refuse_foreign, refuse_overwriting
from ssd_deploy.resnet import SHA256, backbone_file
from ssd_deploy.runtime.triton.layout import BACKBONE_FILE, CHECKPOINT_FILE, INPUTS, MODEL_NAME, OUTPUTS

MARK = "# Written by ssd-deploy export --triton.\n"
ENTRY_POINT = f"{MARK}from ssd_deploy.runtime.triton.model import TritonPythonModel  # noqa: F401\n"


def write_repository(checkpoint: Path, repository: Path, precision: str, overwrite: bool) -> None:
    """Other models in the repository are left alone. It holds the backbone, so the server downloads nothing."""
    if repository.exists() and not repository.is_dir():
        raise InputError(f"{repository} is not a folder.")
    Checkpoint.load(checkpoint)  # a damaged one is refused here, and not first by the server
    model = repository / MODEL_NAME
    files = {
        model / "1" / CHECKPOINT_FILE: (checkpoint.read_bytes(), is_checkpoint),
        model / "1" / BACKBONE_FILE: (backbone_file().read_bytes(), lambda path: sha256(path) == SHA256),
        model / "1" / "model.py": (ENTRY_POINT.encode(), _is_marked),
        model / "config.pbtxt": (_config(precision).encode(), _is_marked),
    }
    refuse_overwriting(files, [checkpoint])
    for path, (_, is_ours) in files.items():
        refuse_foreign(path, is_ours, overwrite)
    for path, (content, _) in files.items():
        write_atomically(path, content)


def _is_marked(path: Path) -> bool:
    return path.read_text("utf-8").startswith(MARK)


def _config(precision: str) -> str:
    lines = [f'name: "{MODEL_NAME}"', 'backend: "python"', "max_batch_size: 0"]
    for name, kind in INPUTS.items():
        optional = "false" if name == "image" else "true"
        lines.append(f'input {{ name: "{name}" data_type: {kind} dims: [1] optional: {optional} }}')
    lines += [f'output {{ name: "{name}" data_type: {kind} dims: {dims} }}' for name, (kind, dims) in OUTPUTS.items()]
    # KIND_MODEL leaves the choice of device to the model.
    lines.append("instance_group { kind: KIND_MODEL count: 1 }")
    for key, value in {"backend": "auto", "device": "auto", "precision": precision}.items():
        lines.append(f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}')
    return MARK + "\n".join(lines) + "\n"
