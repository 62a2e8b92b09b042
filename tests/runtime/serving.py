"""A server in the test's own process, whose counts can be held up, and which restarts on the same port."""

import socket
import threading
import time

import uvicorn

from ssd_deploy.errors import BackendError
from ssd_deploy.runtime.counting.progress import report
from ssd_deploy.runtime.server.app import create_app


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Steered:
    """A counter. While `holds(image)`, a count stays on the fourth of ten tiles. While `fault` is set, it fails."""

    def __init__(self, counter):
        self.counter, self.holds, self.fault = counter, lambda image: False, None
        self.held, self.finished = 0, 0

    def __getattr__(self, name):
        return getattr(self.counter, name)

    def count(self, image, *arguments, **options):
        if self.fault:
            raise BackendError(self.fault)
        while self.holds(image):
            report(3, 10)
            self.held = time.monotonic()
            time.sleep(0.01)
        result = self.counter.count(image, *arguments, **options)
        self.finished += 1
        return result

    def is_holding(self):
        before = self.held
        time.sleep(0.2)
        return self.held != before


class Served:
    def __init__(self, counter):
        self.counter, self.port = Steered(counter), 0
        self.start()

    def start(self):
        listener = socket.create_server(("127.0.0.1", self.port))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._server = uvicorn.Server(uvicorn.Config(create_app(self.counter), log_config=None, access_log=False))
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        eventually(lambda: self._server.started)

    def stop(self):
        self.counter.holds = lambda image: False
        self._server.should_exit = True
        self._thread.join()
