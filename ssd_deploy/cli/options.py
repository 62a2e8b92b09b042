"""Options that several commands share."""

import re
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from ssd_deploy.errors import InputError

Model = Annotated[Path | None, Option(help="A checkpoint, ONNX file or engine. Default: the bundled model.")]
BackendName = Annotated[Literal["auto", "onnx", "tensorrt", "torch"], Option(help="auto: the fastest that works.")]
Device = Annotated[Literal["auto", "cpu", "cuda"], Option(help="auto: a GPU if one works.")]
Precision = Annotated[Literal["auto", "fp32", "fp16", "int8"], Option(help="auto: the fastest that keeps parity.")]
Raw = Annotated[bool, Option("--raw", help="Count by the sum of the network's density, not by whole objects.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a file that ssd-deploy did not write.")]
LabelSources = Annotated[
    list[str] | None,
    Option(metavar="FORMAT|PATH", help="Which labels to read where there are several: a format, file or folder."),
]
Split = Annotated[str | None, Option(help="train, val, test or all. Default: val, or test if there is no val.")]


def parse_size(text: str) -> tuple[int, int]:
    if match := re.fullmatch(r"\s*(\d+)\s*[xX*,\u00d7]\s*(\d+)\s*", text):
        return int(match[1]), int(match[2])
    raise InputError(f"'{text}' is not a size. Write HEIGHTxWIDTH, such as 768x1152.")
