import json
import re
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from PIL import Image

from ssd_deploy.files import EXAMPLE_BOXES, EXAMPLE_IMAGE
from tests.support import BOXES, SWEETS, run, start

PHOTO = {"image": ("coins.png", EXAMPLE_IMAGE.read_bytes())}
FORM = {"boxes": " ".join(BOXES[1:])}


@pytest.fixture(scope="module")
def server(counter):
    process = start("serve", "--port", "0", "--max-upload", "2", "--queue", "8", stderr=subprocess.PIPE)
    url = next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line)))
    with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
        client.process = psutil.Process(process.pid)
        yield client
    process.terminate()
    assert "Traceback" not in process.communicate()[1]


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


def test_no_path_that_a_client_names_is_read(server, tmp_path):
    (path := tmp_path / "boxes.txt").write_text(FORM["boxes"])
    for text in (str(path), f"coins={path}", json.dumps({"coins": str(path)}), json.dumps({"boxes": [str(path)]})):
        assert server.post("/count", files=PHOTO, data={"boxes": text}).status_code == 400
    assert server.post("/count", files=PHOTO, data=FORM | {"region": str(path)}).status_code == 400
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


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_a_user_draws_boxes_corrects_points_and_reuses_the_boxes(server, coins, tmp_path, monkeypatch):
    from playwright.sync_api import expect, sync_playwright

    monkeypatch.chdir(tmp_path)
    shutil.copy(EXAMPLE_IMAGE, "coins.png")
    Image.fromarray(coins[88:]).save(second := "it's <b>18.tif")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(str(server.base_url))
        page.set_input_files("#file", "coins.png")
        expect(page.locator("#status")).to_contain_text("Drag a tight box")
        page.click("#zoom-out")
        stage = page.locator("#canvas").bounding_box()
        scale = min(stage["width"] / 384, (stage["height"] - 110) / 303) / 1.5

        def at(x, y):
            return stage["width"] / 2 + (x - 192) * scale, stage["height"] / 2 + (y - 151.5) * scale

        for box in EXAMPLE_BOXES:
            page.mouse.move(*at(*box[:2]))
            page.mouse.down()
            page.mouse.move(*at(*box[2:]), steps=3)
            page.mouse.up()
        expect(page.locator("#count")).to_have_text("24", timeout=30_000)
        assert page.inner_text("#command") == " ".join(["ssd-deploy count coins.png", *BOXES])

        counted = int(page.inner_text("#count"))
        page.get_by_text("Fix points").click()
        for change in (1, 0, 1):
            page.mouse.click(*at(10, 290))
            expect(page.locator("#count")).to_have_text(str(counted + change))
        with page.expect_download() as download:
            page.click("#save-json")
        saved = json.loads(download.value.path().read_text())
        assert (saved["count"], saved["points"][-1]) == (counted + 1, pytest.approx([10, 290], abs=1))

        page.on("dialog", lambda dialog: dialog.accept())
        page.set_input_files("#file", second)
        expect(page.locator("#count")).to_have_text("18", timeout=30_000)
        (row,) = run(*shlex.split(page.inner_text("#command"))[1:], "--json").rows
        assert f"counts {row['count']}" in page.inner_text("#status")
        assert not faults
