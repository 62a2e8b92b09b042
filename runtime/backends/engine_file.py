"""A TensorRT engine on disk: the plain plan, and a JSON sidecar that says what it was built for."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from types import ModuleType

from ssd_deploy.checkpoint import Weights, make_header, parse_header
from ssd_deploy.config import Config
from ssd_deploy.errors import BackendError, InputError
from ssd_deploy.files import read_text, write_atomically
from ssd_deploy.runtime.backends.gpu import Gpu
from ssd_deploy.runtime.backends.profiles import Profile

SIDECAR_FORMAT_VERSION = 3
SUFFIXES = (".engine", ".plan", ".trt")


@dataclass
class Sidecar:
    config: Config
    scorer: Weights
    precision: str
    library: str
    library_version: str
    gpu: str | None  # None: built with no GPU, for every card that TensorRT-RTX supports
    compute_capability: str | None
    profiles: list[Profile]
    sha256: str
    source: str
    ssd_deploy_version: str

    @staticmethod
    def path_for(engine: Path) -> Path:
        return engine.with_name(f"{engine.name}.json")

    def save(self, engine: Path) -> None:
        header = asdict(self) | make_header(SIDECAR_FORMAT_VERSION, self.config, self.scorer)
        write_atomically(self.path_for(engine), json.dumps(header) + "\n")

    @classmethod
    def load(cls, engine: Path) -> "Sidecar":
        path = cls.path_for(engine)
        if not path.is_file():
            raise InputError(f"{engine} has no {path.name} beside it. {rebuild_advice(engine)}")
        header = parse_header(read_text(path), SIDECAR_FORMAT_VERSION, path)
        try:
            return cls(**{name: header[name] for name in cls.__dataclass_fields__})
        except KeyError as error:
            raise InputError(f"{path} lacks {error}. {rebuild_advice(engine)}") from error

    def check(self, engine: Path, plan: bytes, trt: ModuleType, gpu: Gpu | None) -> None:
        if hashlib.sha256(plan).hexdigest() != self.sha256:
            fault = "is damaged, or is not the file that its sidecar describes"
        elif (trt.__name__, trt.__version__) != (self.library, self.library_version):
            fault = (
                f"was built with {self.library} {self.library_version}, but this is {trt.__name__} {trt.__version__}"
            )
        elif gpu and self.compute_capability not in (None, gpu.capability):
            fault = f"was built for {self.gpu}, but this GPU is {gpu.name}"
        else:
            return
        raise BackendError(f"{engine} {fault}. {rebuild_advice(engine, self.source)}")


def rebuild_advice(engine: Path, source: str = "MODEL.onnx") -> str:
    return f"Rebuild it here: ssd-deploy build-engine {source} --out {engine}"
