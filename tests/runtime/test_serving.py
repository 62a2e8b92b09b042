"""Whose turn it is, what is dropped, what is kept, and what an operator sees."""

import http.client
import io
import logging
import re
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import httpx
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from ssd_deploy.runtime.counting.progress import watched_by
from ssd_deploy.runtime.server.store import Forgotten, Store
from tests.drawing import RED, scattered
from tests.runtime.serving import Served, eventually

PIXELS, BOXES = scattered((5, 14, RED), size=(192, 128))
FORM = {"boxes": " ".join(map(str, BOXES[:2].ravel()))}


def upload(pixels):
    Image.fromarray(pixels).save(content := io.BytesIO(), "PNG")
    return {"image": ("private name.png", content.getvalue())}


SMALL, LARGE = upload(PIXELS), upload(PIXELS[:, :190])  # the width tells `served` to hold it up


@pytest.fixture
def served(counter):
    served = Served(counter)
    served.counter.holds = lambda pixels: pixels.shape[1] == 190
    with httpx.Client(base_url=served.url, timeout=60, trust_env=False) as served.client:
        yield served
    served.stop()


def test_a_count_reports_each_tile_and_stops_when_told_to(counter):
    pixels, boxes = scattered((20, 14, RED), size=(640, 192))
    reports = []

    def stop_at_the_second(done, total):
        reports.append((done, total))
        if done:
            raise InterruptedError

    with (
        mock.patch.object(counter.backend, "max_sizes", [(256, 256)]),
        watched_by(stop_at_the_second),
        pytest.raises(InterruptedError),
    ):
        counter.count(pixels, boxes[:1])
    assert reports[-2:] == [(0, 4), (1, 4)]


def test_a_small_photo_passes_large_ones_which_show_their_progress(served):
    with ThreadPoolExecutor(3) as pool:
        large = [pool.submit(served.client.post, "/count", files=LARGE, data=FORM | {"slot": s}) for s in "abc"]
        eventually(lambda: served.client.get("/health").json()["queued"] == 3)
        eventually(lambda: {"done": 3, "total": 10} in [served.client.get(f"/progress/{s}").json() for s in "abc"])
        assert served.client.post("/count", files=SMALL, data=FORM).json()["count"] == 5
        assert not any(future.done() for future in large)
        served.counter.holds = lambda pixels: False
        assert [future.result().json()["count"] for future in large] == [5] * 3


def test_a_newer_request_replaces_the_one_in_its_slot(served):
    with ThreadPoolExecutor(1) as pool:
        earlier = pool.submit(served.client.post, "/count", files=LARGE, data=FORM | {"slot": "mine"})
        eventually(served.counter.is_holding)
        assert served.client.post("/count", files=SMALL, data=FORM | {"slot": "mine"}).status_code == 200
        assert earlier.result().status_code == 409
    assert not served.counter.is_holding()


def test_work_is_dropped_when_its_clients_leave(served):
    request = served.client.build_request("POST", "/count", files=LARGE, data=FORM)
    clients = [http.client.HTTPConnection("127.0.0.1", served.port) for _ in range(5)]
    for client in clients:
        client.request("POST", "/count", request.read(), dict(request.headers))
    eventually(lambda: served.client.get("/health").json()["queued"] == 5 and served.counter.is_holding())
    for client in clients:
        client.close()
    eventually(lambda: served.client.get("/health").json()["queued"] == 0 and not served.counter.is_holding())
    assert served.counter.finished == 0


def test_metrics_and_the_access_log_hold_routes_and_nothing_that_a_client_chose(served, caplog):
    with caplog.at_level(logging.INFO, "ssd_deploy.access"):
        served.client.post("/count", files=SMALL, data=FORM)
        served.client.post("/count", files=SMALL)
        served.client.get("/private")
        text = served.client.get("/metrics").text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    answered = {(s.labels["route"], s.labels["status"]): s.value for s in samples if s.name.endswith("requests_total")}
    assert answered == {("/count", "200"): 1, ("/count", "400"): 1, ("other", "404"): 1}
    assert re.fullmatch(r"\S+ 127.0.0.1 POST /count 200 \d+ ms", caplog.messages[0])
    assert len(caplog.messages) == 3 and "private" not in text + caplog.text


def test_a_store_keeps_the_latest_used_within_both_bounds():
    store = Store("text", most_items=3, most_bytes=10, size_of=len)
    for key in "abc":
        store.put(key, key * 2)
    store.get("a")
    store.put("d", "dd")
    assert [key for key in "abcd" if store.find(key)] == ["a", "c", "d"]
    store.put("e", "e" * 7)
    assert ([key for key in "acde" if store.find(key)], store.bytes) == (["d", "e"], 9)
    with pytest.raises(Forgotten, match="again"):
        store.get("a")
