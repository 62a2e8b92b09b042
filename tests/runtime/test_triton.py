"""`export --triton`, and its repository in the real Triton server that NVIDIA's `nvidia-pytriton` wheel holds."""

import json
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ssd_deploy.files import DEFAULT_MODEL, EXAMPLE_IMAGE
from ssd_deploy.limits import PASS_SIZES
from tests.support import BOXES, run, wait_until


@pytest.fixture(scope="module")
def triton(tmp_path_factory):
    """Sends the fields to the served model."""
    if not (wheel := find_spec("pytriton")):
        pytest.skip("needs Triton: pip install --no-deps nvidia-pytriton")
    if not np.__version__.startswith("1."):
        pytest.skip('that Triton crashes with NumPy 2: pip install -e . "numpy<2"')
    http = pytest.importorskip("tritonclient.http")
    home, folder = Path(wheel.origin).parent / "tritonserver", tmp_path_factory.mktemp("triton")
    run("export", "--triton", folder / "models")
    # The wheel has a stub for each Python, which belongs in the backend's folder.
    stub = home / "python_backend_stubs/{}.{}/triton_python_backend_stub".format(*sys.version_info)
    shutil.copy(stub, shutil.copytree(home / "backends/python", folder / "backends/python"))
    libraries = [sysconfig.get_config_var("LIBDIR"), str(home.parent.parent / "nvidia_pytriton.libs")]
    environment = os.environ | {
        "LD_LIBRARY_PATH": os.pathsep.join(libraries),
        # The stub takes the environment of the first Python on the PATH, and ignores PYTHONPATH.
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "HF_HUB_CACHE": str(folder / "empty"),
        "HF_HUB_OFFLINE": "1",
        "SSD_DEPLOY_CACHE": str(folder / "cache"),
    }
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    options = [f"--model-repository={folder / 'models'}", f"--backend-directory={folder / 'backends'}"]
    options += ["--http-address=127.0.0.1", f"--http-port={port}", "--allow-grpc=false", "--allow-metrics=false"]
    client = http.InferenceServerClient(f"127.0.0.1:{port}", network_timeout=300)

    def is_ready():
        with suppress(ConnectionError):
            return client.is_model_ready("ssd_deploy")

    def tensor(name, value):
        kind, dtype = {int: ("INT32", np.int32), float: ("FP64", np.float64)}.get(type(value), ("BYTES", object))
        return http.InferInput(name, [1], kind).set_data_from_numpy(np.array([value], dtype))

    server = subprocess.Popen([home / "bin/tritonserver", *options], env=environment)
    try:
        wait_until(is_ready, server, 900)
        yield lambda **fields: client.infer("ssd_deploy", [tensor(*field) for field in fields.items()])
    finally:
        client.close()
        server.terminate()
        server.wait()


def assert_same(answer, *words):
    expected = run("count", *words, "--json").rows[0]
    del expected["image"]
    assert json.loads(answer.as_numpy("result")[0]) == expected
    assert answer.as_numpy("count")[0] == len(answer.as_numpy("points")) == expected["count"] > 0
    assert answer.as_numpy("points") == pytest.approx(
        np.array([[o["x"], o["y"]] for o in expected["objects"]]), abs=0.1
    )


def test_a_tiled_photo_gives_the_commands_result(triton, coins, tmp_path):
    wide = np.tile(coins[:96], (1, 11, 1))
    Image.fromarray(wide).save(photo := tmp_path / "wide.png")
    answer = triton(image=photo.read_bytes(), boxes=" ".join(BOXES[1:3]))
    assert_same(answer, photo, *BOXES[:3])
    scale = json.loads(answer.as_numpy("result")[0])["classes"]["object"]["scale"]
    assert wide.shape[1] * scale > max(width for _, width in PASS_SIZES)


def test_exemplars_and_options_give_the_commands_result(triton, exemplars, tmp_path):
    exemplars.save(saved := tmp_path / "coins.json")
    photo, region = EXAMPLE_IMAGE.read_bytes(), "0,0,200,300"
    answer = triton(image=photo, exemplars=saved.read_bytes(), scale=1.0, region=region, min_score=0.6, channel=1)
    options = "--scale", 1, "--region", region, "--min-score", 0.6, "--channel", 1
    assert_same(answer, EXAMPLE_IMAGE, "--exemplars", saved, *options)


def test_bad_input_is_refused_and_the_server_goes_on(triton):
    photo = EXAMPLE_IMAGE.read_bytes()
    for fields in (
        {"image": str(EXAMPLE_IMAGE), "boxes": BOXES[1]},
        {"image": photo},
        {"image": photo, "boxes": "1,2"},
    ):
        with pytest.raises(Exception, match=r"\[400\]") as refusal:
            triton(**fields)
        assert "Traceback" not in str(refusal.value) and ".py" not in str(refusal.value)
    nothing = triton(image=photo, boxes=BOXES[1], region="0,0,12,12")
    assert (nothing.as_numpy("count")[0], nothing.as_numpy("points").shape) == (0, (0, 2))


def test_export_replaces_only_its_own_files(tmp_path):
    (config := tmp_path / "ssd_deploy/config.pbtxt").parent.mkdir()
    config.write_text("mine")
    assert "--overwrite" in run("export", "--triton", tmp_path, ok=False).err
    assert list(config.parent.iterdir()) == [config] and config.read_text() == "mine"
    run("export", "--triton", tmp_path, "--overwrite")
    run("export", "--triton", tmp_path, "--precision", "fp16")
    assert '"fp16"' in config.read_text()
    assert (tmp_path / "ssd_deploy/1/model.safetensors").read_bytes() == DEFAULT_MODEL.read_bytes()
    assert "not a folder" in run("export", "--triton", config, ok=False).err
    assert "safetensors" in run("export", config, "--triton", tmp_path / "new", ok=False).err
