"""Prints how quickly the page answers: `python -m tests.runtime.measure_page`.

The counts are made up, with three candidates for each object, so that only the page and the corrections are timed.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

from ssd_deploy import Counter, Result
from ssd_deploy.files import EXAMPLE_BOXES, EXAMPLE_IMAGE
from ssd_deploy.images import image_size
from ssd_deploy.runtime.counting.found import Found
from ssd_deploy.runtime.counting.result import Kind
from tests.drawing import table
from tests.runtime.browsing import DESKTOP, User
from tests.runtime.serving import Served

# From an input event to the end of the first frame in which the selector matches.
STOPWATCH = """([type, selector]) => {
  window.elapsed = new Promise((resolve) => addEventListener(type, async (event) => {
    do await new Promise(requestAnimationFrame); while (!document.querySelector(selector));
    await new Promise((painted) => setTimeout(painted));
    resolve(performance.now() - event.timeStamp);
  }, {once: true}));
}"""
ZOOMING = """async () => {
  const times = [];
  for (let step = 0; step < 60; step++) {
    canvas.dispatchEvent(new WheelEvent("wheel", {deltaY: step < 30 ? -10 : 10, clientX: 600, clientY: 400}));
    times.push(await new Promise(requestAnimationFrame));
  }
  return times.slice(1).map((time, step) => time - times[step]);
}"""


class MadeUp:
    def __init__(self, counter):
        self.counter, self.objects = counter, 0
        self.look_size = counter.count(EXAMPLE_IMAGE, EXAMPLE_BOXES).candidates.looks.shape[1]

    def __getattr__(self, name):
        return getattr(self.counter, name)

    def count(self, image, exemplars):
        size, rows, random = image_size(image), 3 * self.objects, np.random.default_rng(0)
        points, side = random.uniform(0, size, (rows, 2)), np.sqrt(np.prod(size) / self.objects) / 2
        counted = np.arange(rows) < self.objects
        found = Found(
            boxes=np.hstack([points - side / 2, points + side / 2]),
            classes=np.zeros(rows, int),
            chances=np.where(counted, random.uniform(0.7, 1, rows), 0.02),
            shares=np.ones(rows),
            counted=counted,
            left_out=np.zeros(rows, bool),
            looks=random.normal(size=(rows, self.look_size)).astype(np.float32),
            unlikeness=random.uniform(0, 3, rows),
        )
        kinds = {name: Kind(np.array([side, side]), 1, np.empty((0, 4)), None) for name in exemplars.kinds}
        self.points = points[counted]
        return Result(size, None, "onnx", "cpu", "int8", kinds, found)


def timed(user, event, selector, action):
    user.page.evaluate(STOPWATCH, [event, selector])
    action()
    return user.page.evaluate("elapsed")


def show(title, times):
    print(f"  {title}: median {np.median(times):.0f} ms, worst {max(times):.0f} ms, of {len(times)}")


def measure(user, counter, photos):
    user.opens(*photos)
    middle = user.on_screen(np.divide(user.size, 2))
    user.drags(middle, middle + 20)
    user.page.wait_for_selector("#count:not(.stale)")
    user.sees_list({})
    user.presses("f")
    marks, settled = counter.points[:20], "#count:not(.stale)"
    show("a correction", [timed(user, "pointerup", settled, lambda mark=mark: user.clicks(mark)) for mark in marks])
    show("a frame while zooming", user.page.evaluate(ZOOMING))
    if len(photos) > 1:
        show("the next photo", [timed(user, "keydown", "#loading[hidden]", lambda: user.presses("j")) for _ in marks])


def main():
    served = Served(counter := MadeUp(Counter()))
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for photos, counter.objects, size in (
            (1, 500, (2000, 1500)),
            (200, 500, (800, 600)),
            (1, 10_000, (4000, 3000)),
        ):
            print(f"{photos} x {size[0]}x{size[1]}, with {counter.objects} objects each")
            paths = [Path(folder, f"{number}.jpg") for number in range(photos)]
            Image.fromarray(table(size)).save(paths[0])
            for path in paths[1:]:
                shutil.copy(paths[0], path)
            with chromium.new_context(**DESKTOP) as context:
                user = User(context.new_page(), served.url)
                user.size = size
                measure(user, counter, paths)
    served.stop()


if __name__ == "__main__":
    main()
