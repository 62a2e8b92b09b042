import hashlib
import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from ssd_deploy.files import DEFAULT_MODEL, EXAMPLE_IMAGE, sha256
from tests.support import BOXES, SWEETS, start

PHOTO = {"image": ("coins.png", EXAMPLE_IMAGE.read_bytes())}
FORM = {"boxes": " ".join(BOXES[1:])}


@pytest.fixture(scope="module")
def server(counter):
    process = start(
        "serve", "--port", "0", "--max-upload", "2", "--queue", "8", "--no-access-log", stderr=subprocess.PIPE
    )
    url = next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line)))
    with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
        client.process = psutil.Process(process.pid)
        yield client
    process.terminate()
    assert not process.communicate()[1], "neither a traceback nor the access log"


def test_it_listens_on_loopback_and_describes_itself(server):
    assert server.base_url.host == "127.0.0.1"
    assert server.get("/health").json()["status"] == "ok"
    assert {"/count", "/exemplars", "/health"} <= set(server.get("/openapi.json").json()["paths"])
    assert not re.search(r"https?://", server.get("/").text)


def test_counts_equal_the_python_api(server, counter, coins, boxes, exemplars):
    assert server.post("/count", files=PHOTO, data=FORM).json() == {
        "image": "coins.png",
        **counter.count(coins, boxes).to_dict(),
    }
    saved = server.post("/exemplars", files=PHOTO, data=FORM).content
    answer = server.post("/count", files=PHOTO | {"exemplars": saved}, data={"region": "0,0,384,88"}).json()
    assert answer["count"] == counter.count(coins, exemplars, region=(0, 0, 384, 88)).to_dict()["count"]


def test_not_boxes_and_the_least_score(server, counter):
    form = {"boxes": "7,204,60,254", "not": "351,55,404,108 242,91,295,144", "min_score": "0.6"}
    answer = server.post("/count", files={"image": SWEETS.read_bytes()}, data=form).json()
    expected = counter.count(SWEETS, form["boxes"], not_boxes=form["not"], min_score=0.6)
    assert (answer["objects"], answer["left_out"]) == (expected.objects, expected.left_out)
    assert len(answer["left_out"]) >= 5 and isinstance(answer["count"], int)


def test_bad_input_gets_its_cause(server):
    for files, data, cause in (
        (PHOTO, {"boxes": "9,9,1,1"}, "384x303"),
        (PHOTO, FORM | {"channel": "5"}, "no channel 5"),
        (PHOTO, FORM | {"frame": "1"}, "no frame 1"),
        ({"image": b"text"}, FORM, "not an image"),
        (PHOTO, {}, "boxes"),
    ):
        response = server.post("/count", files=files, data=data)
        assert response.status_code == 400
        assert cause in response.json()["detail"]


def test_unknown_fields_and_a_second_image_are_refused(server):
    for route in ("/count", "/exemplars"):
        assert "no field 'regoin'" in server.post(route, files=PHOTO, data=FORM | {"regoin": "0,0,9,9"}).text
        twice = server.post(route, files=[*PHOTO.items()] * 2, data=FORM)
        assert (twice.status_code, "'image' was sent more than once" in twice.text) == (400, True)
    assert "'region' is in the address" in server.post("/count?region=0,0,9,9", files=PHOTO, data=FORM).text


def test_exemplars_are_sent_once_and_used_by_id(server, counter, coins, exemplars):
    stored = server.post("/exemplars/store", files={"exemplars": exemplars.to_bytes()}).json()["id"]
    assert stored == hashlib.sha256(exemplars.to_bytes()).hexdigest()
    region = "top=0,0,384,88 dish=circle:190,150,90"
    answer = server.post("/count", files=PHOTO, data={"exemplars_id": stored, "region": region}).json()
    assert answer["regions"] == counter.count(coins, exemplars, region=region).regions
    assert answer["regions"]["top"]["count"] == 6
    assert answer["model"] == server.get("/health").json()["model"] == sha256(DEFAULT_MODEL)
    assert server.post("/count", files=PHOTO, data={"exemplars_id": "0" * 64}).status_code == 404
    assert server.post("/exemplars/store", files={"exemplars": b"{}"}).status_code == 400


def test_no_path_that_a_client_names_is_read(server, tmp_path):
    (path := tmp_path / "boxes.txt").write_text(FORM["boxes"])
    for text in (str(path), f"coins={path}", json.dumps({"coins": str(path)}), json.dumps({"boxes": [str(path)]})):
        assert server.post("/count", files=PHOTO, data={"boxes": text}).status_code == 400
    assert server.post("/count", files=PHOTO, data=FORM | {"region": str(path)}).status_code == 400
    assert server.get("/page/..%2Fapp.py").status_code == 404
    assert server.post("/count", data=FORM | {"image": str(EXAMPLE_IMAGE)}).status_code == 422


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "other.example", "Origin": "http://other.example"},
    ],
)
def test_another_sites_page_is_refused(server, headers):
    assert server.post("/count", files=PHOTO, data=FORM, headers=headers).status_code == 403


def test_the_upload_limit(server):
    request = server.build_request("POST", "/count", files={"image": bytes(3 << 20)}, data=FORM)
    assert server.send(request).status_code == 413
    kind = {"Content-Type": request.headers["Content-Type"]}
    assert server.post("/count", content=iter([request.read()]), headers=kind).status_code == 413


def test_32_clients_get_right_answers_or_busy_and_memory_stays_flat(server, counter, coins, boxes):
    expected = [round(counter.count(coins, box).count, 3) for box in boxes]

    def ask(i):
        response = server.post("/count", files=PHOTO, data={"boxes": BOXES[1 + i % 3]})
        assert response.status_code == 503 or response.json()["count"] == expected[i % 3]
        return response.status_code

    statuses, memory = [], []
    with ThreadPoolExecutor(32) as pool:
        for _ in range(6):
            statuses += pool.map(ask, range(32))
            memory.append(server.process.memory_info().rss)
    assert statuses.count(200) >= 6 * 8 and 503 in statuses
    assert memory[-1] < 1.05 * memory[1]
    assert server.get("/health").json()["queued"] == 0
