import contextlib
import io
import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import pytest
from PIL import Image

from ssd_deploy import cli
from ssd_deploy.files import EXAMPLE_BOXES, log
from ssd_deploy.runtime.backends.gpu import find_gpu

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
STORED = Path(__file__).parent / "stored"
SWEETS = Path(__file__).parent / "photos/sweets.jpg"
COMMAND = [sys.executable, "-m", "ssd_deploy"]
BOXES = ["--boxes", *(",".join(map(str, box)) for box in EXAMPLE_BOXES)]

needs_gpu = pytest.mark.skipif(not find_gpu(), reason="needs an NVIDIA GPU")
needs_no_gpu = pytest.mark.skipif(bool(find_gpu()), reason="tests what happens without a GPU")
needs_data = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the evaluation photos in ../shared")


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return [json.loads(line) for line in self.out.splitlines()]


def run(*words, ok=True):
    """The command line, in this process. An exception that would show a traceback fails the test."""
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["ssd-deploy", *map(str, words)]),
        mock.patch.multiple(log, handlers=[], propagate=True),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as stopped,
    ):
        cli.main()
    code = stopped.value.code
    out.seek(0)
    outcome = (
        Outcome(1, out.read(), err.getvalue() + code)
        if isinstance(code, str)
        else Outcome(code or 0, out.read(), err.getvalue())
    )
    assert (outcome.status == 0) == ok, outcome.err
    return outcome


def start(*words, **options):
    return subprocess.Popen([*COMMAND, *map(str, words)], text=True, **options)


def wait_until(condition, process, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, "the process ended first"
        assert time.monotonic() < deadline
        time.sleep(0.01)


def relative_error(actual, expected):
    expected = np.asarray(expected)
    assert expected.std() > 1e-3 * np.abs(expected).max() > 0, "a flat output proves nothing"
    return np.abs(np.asarray(actual) - expected).max() / np.abs(expected).max()


def discs(seed, count, side=128):
    """A picture of discs on a 32-pixel grid, and their boxes."""
    random = np.random.default_rng(seed)
    pixels = random.integers(30, 50, (side, side, 3), np.uint8)
    centres = 16 + 32 * np.column_stack(np.divmod(random.permutation((side // 32) ** 2)[:count], side // 32))
    for centre in centres.tolist():
        cv2.circle(pixels, centre, 12, (230, 180, 60), -1)
    return pixels, np.hstack([centres - 12, centres + 12]).astype(float)


def write_discs(folder, images=6, seed=0):
    """A YOLO folder."""
    folder.mkdir(parents=True)
    for i in range(images):
        pixels, boxes = discs(seed + i, 3 + 2 * i % 11)
        Image.fromarray(pixels).save(folder / f"{i}.png")
        (folder / f"{i}.txt").write_text(
            "".join(f"0 {(x + 12) / 128} {(y + 12) / 128} 0.1875 0.1875\n" for x, y, _, _ in boxes)
        )
    return folder
