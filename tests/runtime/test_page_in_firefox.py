"""A short run in Firefox. Debian has no driver for it, so this speaks WebDriver BiDi to the browser itself."""

import json
import re
import shutil
import subprocess

import pytest
from websockets.sync.client import connect

from tests.runtime.browsing import PLACES, on_canvas, write_tray
from tests.runtime.serving import Served, eventually

FIREFOX = shutil.which("firefox-esr")
pytestmark = pytest.mark.skipif(not FIREFOX, reason="needs firefox-esr on the PATH")


class Firefox:
    def __init__(self, socket):
        self.socket = socket
        self.send("session.new", capabilities={})
        self.context = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **parameters):
        self.socket.send(json.dumps({"id": 1, "method": method, "params": parameters}))
        answer = json.loads(self.socket.recv(60))
        assert answer["type"] == "success", answer
        return answer["result"]

    def evaluate(self, expression):
        target = {"context": self.context}
        return self.send("script.evaluate", expression=expression, target=target, awaitPromise=True)["result"]

    def opens(self, url):
        self.send("browsingContext.navigate", context=self.context, url=url, wait="complete")
        self.sees("body[data-ready]", "")

    def sees(self, selector, text):
        found = f"document.querySelector('{selector}')?.textContent.startsWith('{text}')"
        eventually(lambda: self.evaluate(found).get("value"))

    def acts(self, kind, *actions):
        sources = [{"type": kind, "id": kind, "actions": actions}]
        self.send("input.performActions", context=self.context, actions=sources)

    def presses(self, key):
        self.acts("key", {"type": "keyDown", "value": key}, {"type": "keyUp", "value": key})

    def drags(self, start, end):
        box = json.loads(self.evaluate("JSON.stringify(canvas.getBoundingClientRect())")["value"])
        places = [on_canvas(box, point).round().astype(int).tolist() for point in (start, end)]
        first, last = ({"type": "pointerMove", "x": x, "y": y} for x, y in places)
        self.acts("pointer", first, {"type": "pointerDown", "button": 0}, last, {"type": "pointerUp", "button": 0})


@pytest.fixture
def firefox(tmp_path):
    words = FIREFOX, "--headless", "--profile", tmp_path, "--remote-debugging-port", "0"
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(found[0] for line in process.stderr if (found := re.search(r"ws://\S+", line)))
            with connect(f"{address}/session", proxy=None) as socket:
                yield Firefox(socket)
        finally:
            process.terminate()


@pytest.fixture
def served(counter):
    yield (served := Served(counter))
    served.stop()


def test_a_photo_is_counted_corrected_checked_and_kept(served, firefox, tmp_path):
    firefox.opens(served.url)
    chooser, photo = firefox.evaluate("document.getElementById('files')"), write_tray(tmp_path / "a.png", 6)
    firefox.send("input.setFiles", context=firefox.context, element=chooser, files=[str(photo)])
    firefox.sees("#photo-name", "a.png")
    firefox.sees("#loading[hidden]", "")
    x, y = PLACES[0]
    firefox.drags((x - 15, y - 15), (x + 15, y + 15))
    firefox.sees("#count", "6")
    firefox.presses("f")
    firefox.drags(PLACES[11], PLACES[11])
    firefox.sees("#count", "7")
    firefox.presses("c")
    firefox.sees("#tally", "Photos: 1 of 1")
    firefox.opens(served.url)
    firefox.sees("#tally", "Photos: 1 of 1")
    firefox.sees("#count", "7")
    middle = "canvas.getContext('2d').getImageData(canvas.width / 2, canvas.height / 2, 1, 1).data[3]"
    eventually(lambda: firefox.evaluate(middle)["value"] == 255)
