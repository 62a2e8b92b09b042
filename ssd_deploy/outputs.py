"""What an output may replace: never an input, and without --overwrite only a file of its kind that we wrote."""

import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from ssd_deploy.errors import InputError
from ssd_deploy.files import sha256

if TYPE_CHECKING:
    from PIL.Image import Exif

ADVICE = "Add --overwrite to replace it, or name another file."
MODEL_LABELLED = "Model-labelled by ssd-deploy"  # the description of a COCO file that `count` wrote
SOFTWARE = "ssd-deploy"
SOFTWARE_TAG = 0x0131


def refuse_overwriting(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Stop if an output is one of the inputs, under any name or link."""

    def identity(path: Path) -> tuple[int, int]:
        status = path.stat()
        return status.st_dev, status.st_ino

    existing = {identity(path): path for path in outputs if os.path.exists(path)}  # noqa: PTH110 (never raises)
    for path in inputs if existing else ():
        if os.path.exists(path) and identity(path) in existing:  # noqa: PTH110
            raise InputError(f"writing {existing[identity(path)]} would overwrite the input {path}. Name another path.")


def refuse_foreign(path: Path, is_ours: Callable[[Path], bool], overwrite: bool) -> None:
    if not overwrite and has_content(path) and not is_recognised(path, is_ours):
        raise InputError(f"{path} exists, and is not an earlier output of this kind. {ADVICE}")


def is_recognised(path: Path, is_ours: Callable[[Path], bool]) -> bool:
    try:
        return is_ours(path)
    except Exception:  # whatever a library raises on a file of another kind
        return False


def has_content(path: Path) -> bool:
    return os.path.isfile(path) and path.stat().st_size > 0  # noqa: PTH113 (never raises)


def picture_mark() -> "Exif":
    """Saved with every picture, for `is_our_picture`."""
    from PIL import Image

    exif = Image.Exif()
    exif[SOFTWARE_TAG] = SOFTWARE
    return exif


def is_our_picture(path: Path) -> bool:
    from PIL import Image

    with Image.open(path, formats=("JPEG", "PNG", "WEBP", "TIFF")) as picture:
        return picture.getexif().get(SOFTWARE_TAG) == SOFTWARE


def is_exemplar_file(path: Path) -> bool:
    from ssd_deploy.exemplars import Exemplars

    return bool(Exemplars.load(path).patches)


def is_checkpoint(path: Path) -> bool:
    from safetensors import safe_open

    from ssd_deploy.checkpoint import METADATA_KEY

    with safe_open(path, "numpy") as file:
        return METADATA_KEY in file.metadata()


def is_our_graph(path: Path) -> bool:
    import onnx

    from ssd_deploy.checkpoint import METADATA_KEY

    return any(entry.key == METADATA_KEY for entry in onnx.load(path, load_external_data=False).metadata_props)


def is_sidecar(path: Path) -> bool:
    return "ssd_deploy_version" in json.loads(path.read_bytes())


def is_engine_of(sidecar: Path) -> Callable[[Path], bool]:
    return lambda engine: json.loads(sidecar.read_bytes())["sha256"] == sha256(engine)
