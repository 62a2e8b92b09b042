"""The page, as a person uses it."""

import csv
import io
import os
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from tests.drawing import BLUE, RED, marbles, table

SIZE = (256, 192)
PLACES = [(x, y) for y in (36, 96, 156) for x in (38, 98, 158, 218)]
DESKTOP = {"viewport": {"width": 1280, "height": 760}}
PHONE = {"viewport": {"width": 390, "height": 740}, "has_touch": True, "is_mobile": True}
FIT_MARGIN = 8

expect.set_options(timeout=60_000)


def write_tray(name, red, blue=0):
    """Marbles on the first of `PLACES`: the red ones, and then the blue."""
    pixels = table(SIZE)
    for places, colour in ((PLACES[:red], RED), (PLACES[red : red + blue], BLUE)):
        if places:
            marbles(pixels, places, 15, colour)
    Path(name).parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(name, quality=95)
    return name


def on_canvas(box, point, size=SIZE):
    corner, extent = np.array([box["x"], box["y"]]), np.array([box["width"], box["height"]])
    scale = ((extent - FIT_MARGIN) / size).min()
    return corner + extent / 2 + (point - np.divide(size, 2)) * scale


class User:
    """Points are in the pixels of a photo of `size` that is fitted to the canvas."""

    def __init__(self, page, url):
        self.page, self.size, self.faults = page, SIZE, []
        page.on("pageerror", lambda error: self.faults.append(error))
        page.on(
            "request", lambda request: request.url.startswith((url, "data:", "blob:")) or self.faults.append(request)
        )
        page.goto(url)
        self.waits_for_the_page()

    def waits_for_the_page(self):
        self.page.wait_for_selector("body[data-ready]", state="attached")

    def waits_for_the_photo(self):
        expect(self.page.locator("#loading")).to_be_hidden()

    def opens(self, *names):
        before = self.page.locator("#photos li").count()
        self.page.set_input_files("#files", names)
        expect(self.page.locator("#photos li")).to_have_count(before + len(names))
        self.waits_for_the_photo()

    def goes_to(self, name):
        self.page.locator("#photos button", has_text=name).click()
        self.waits_for_the_photo()

    def on_screen(self, point):
        return on_canvas(self.page.locator("#canvas").bounding_box(), point, self.size)

    def drags(self, start, end):
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=2)
        self.page.mouse.up()

    def boxes(self, *places):
        for place in places:
            before = self.examples.count()
            self.drags(self.on_screen(np.subtract(place, 15)), self.on_screen(np.add(place, 15)))
            expect(self.examples).to_have_count(before + 1)

    def clicks(self, place):
        self.page.mouse.click(*self.on_screen(place))

    def taps(self, place, off=(0, 0)):
        self.page.touchscreen.tap(*self.on_screen(place) + off)

    def presses(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    @property
    def examples(self):
        return self.page.locator(".thumbnails button")

    def sees(self, selector, text):
        expect(self.page.locator(selector)).to_contain_text(text)

    def sees_count(self, count):
        expect(self.page.locator("#count:not(.stale)")).to_have_text(str(count))

    def sees_list(self, counts):
        expect(self.page.locator("#work")).to_be_hidden()
        for name, count in counts.items():
            expect(self.page.locator("#photos button", has_text=name).locator("b")).to_have_text(str(count))

    def canvas(self):
        self.page.evaluate("new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))")
        return np.asarray(Image.open(io.BytesIO(self.page.locator("#canvas").screenshot())).convert("RGB"))

    def around(self, place, reach=24):
        """The canvas within `reach` screen pixels."""
        box = self.page.locator("#canvas").bounding_box()
        x, y = np.rint(self.on_screen(place) - (box["x"], box["y"])).astype(int)
        return self.canvas()[y - reach : y + reach, x - reach : x + reach]

    def downloads(self, button):
        with self.page.expect_download() as download:
            self.page.click(button)
        download.value.save_as(name := download.value.suggested_filename)
        return Path(name)

    def unpacks(self, button, folder):
        with zipfile.ZipFile(self.downloads(button)) as archive:
            archive.extractall(folder)

    def table(self):
        return read_table(self.downloads("#save-table"))

    def poses(self, state):
        """For a look at each state: set SSD_DEPLOY_SCREENSHOTS to a folder."""
        if folder := os.environ.get("SSD_DEPLOY_SCREENSHOTS"):
            self.page.screenshot(path=Path(folder, f"{state}.png"))


def read_table(path):
    return {row["image"]: row for row in csv.DictReader(Path(path).read_text("utf-8").splitlines())}
