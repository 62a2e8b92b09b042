"""Times whole jobs through each interface: `python tests/runtime/measure_jobs.py [OTHER_PYTHON]`.

OTHER_PYTHON has another release installed. The two take turns, so that a busy machine slows both alike. Only the
interface that every release has is used.
"""

import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import cv2
import httpx
import numpy as np

from ssd_deploy import Counter, Exemplars

COINS = cv2.imread(str(Path(__file__).parents[2] / "ssd_deploy/assets/coins.png"))
CENTRES = np.array([[335, 44], [155, 51], [44, 196]])  # of three coins
ROUNDS, SECONDS = 3, 1
PHOTOS = 50
COMMAND = [sys.executable, "-m", "ssd_deploy"]


def filled(height, width, shrink=1):
    """The coins, repeated, and boxes of a size that no release resamples."""
    coins = cv2.resize(COINS, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)
    pixels = np.pad(coins, ((0, height), (0, width), (0, 0)), mode="wrap")[:height, :width]
    return np.ascontiguousarray(pixels), np.hstack([CENTRES - 24, CENTRES + 24]) / shrink


def typed(boxes):
    return [",".join(map(str, box)) for box in boxes]


@contextmanager
def in_python(height, width, shrink=1, arrange=lambda boxes: boxes):
    counter, (pixels, boxes) = Counter(), filled(height, width, shrink)
    counter.count(pixels[:384, :576], arrange(boxes))
    yield lambda: counter.count(pixels, arrange(boxes)).to_dict()


@contextmanager
def over_http():
    pixels, boxes = filled(384, 576)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    form = {"files": {"image": cv2.imencode(".jpg", pixels)[1].tobytes()}, "data": {"boxes": " ".join(typed(boxes))}}
    server = subprocess.Popen([*COMMAND, "serve", "--port", str(port)], stdout=subprocess.DEVNULL)
    try:
        with httpx.Client(transport=httpx.HTTPTransport(retries=8), timeout=60) as client:
            client.post(url := f"http://127.0.0.1:{port}/count", **form)
            yield lambda: client.post(url, **form).raise_for_status()
    finally:
        server.terminate()
        server.wait()


@contextmanager
def on_the_command_line(what):
    pixels, boxes = filled(384, 576)
    cv2.imwrite("photo.jpg", pixels)
    Exemplars.from_image("photo.jpg", boxes).save("coins.json")
    Path("folder").mkdir()
    video = cv2.VideoWriter("video.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 25, (576, 384))
    for number in range(PHOTOS):
        cv2.imwrite(f"folder/{number}.jpg", moved := np.roll(pixels, 5 * number, axis=1))
        video.write(moved)
    video.release()
    examples = ["--boxes", *typed(boxes)] if what == "photo.jpg" else ["--exemplars", "coins.json"]
    yield partial(subprocess.run, [*COMMAND, "count", what, *examples, "--json"], capture_output=True, check=True)


JOBS = {
    "Python, 384x576": partial(in_python, 384, 576),
    "Python, 384x576, sixteen boxes": partial(in_python, 384, 576, arrange=lambda boxes: np.resize(boxes, (16, 4))),
    "Python, 384x576, six classes of three boxes": partial(
        in_python, 384, 576, arrange=lambda boxes: dict.fromkeys("abcdef", boxes)
    ),
    "Python, 12 megapixels, 10,000 objects": partial(in_python, 3000, 4000, shrink=2),
    "HTTP, 384x576": over_http,
    "CLI, 384x576, the whole process": partial(on_the_command_line, "photo.jpg"),
    f"CLI, a folder of {PHOTOS} such photos, borrowed exemplars": partial(on_the_command_line, "folder"),
    f"CLI, a video of {PHOTOS} such frames": partial(on_the_command_line, "video.mp4"),
}


def time_here(job):
    times = []
    with JOBS[job]() as work:
        while sum(times) < SECONDS:
            started = time.perf_counter()
            work()
            times.append(time.perf_counter() - started)
    return statistics.median(times)


def time_with(python, job):
    with tempfile.TemporaryDirectory() as scratch:
        child = subprocess.run([python, Path(__file__).resolve(), job], cwd=scratch, capture_output=True, text=True)
    if child.returncode:
        sys.exit(child.stderr)
    return float(child.stdout)


def compare(pythons):
    for job in JOBS:
        rounds = [[time_with(python, job) for python in pythons] for _ in range(ROUNDS)]
        ours, *theirs = np.median(rounds, axis=0)
        cells = [job, f"{ours:.3f} s", *(f"{other:.3f} s | {other / ours:.1f}" for other in theirs)]
        print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    if sys.argv[-1] in JOBS:
        print(time_here(sys.argv[-1]))
    else:
        compare([sys.executable, *sys.argv[1:]])
