"""The page in a browser, on a real model."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from ssd_deploy import Counter, Exemplars
from ssd_deploy.checkpoint import Checkpoint
from ssd_deploy.datasets import read_dataset
from tests.runtime.browsing import DESKTOP, PHONE, PLACES, User, read_table, write_tray
from tests.runtime.serving import Served, eventually
from tests.support import run

CLASS_COLOUR = np.array([0, 200, 255])  # the first class's
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def served(counter, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield (served := Served(counter))
    served.stop()


@pytest.fixture
def user(request, chromium, served):
    with chromium.new_context(**getattr(request, "param", DESKTOP)) as context:
        yield (user := User(context.new_page(), served.url))
    assert not user.faults


def test_from_a_folder_to_a_table_a_command_and_a_fine_tuned_model(user, monkeypatch):
    page, odd = user.page, "=it's <b>c.tif"
    user.poses("empty")
    write_tray("trays/a.jpg", 7, 5)
    write_tray("trays/b.png", 4, 6)
    Path("trays/notes.txt").write_text("x")
    page.set_input_files("#folder", "trays")
    user.sees("#notice", "Added 2. Passed over 1")
    user.sees("#status", "Drag a box")
    user.waits_for_the_photo()
    user.boxes(PLACES[0])
    user.sees_list({"a.jpg": 12, "b.png": 10})

    user.presses("f")
    user.clicks(PLACES[11])
    user.sees_count(7)
    user.poses("corrected")
    page.click("#teach")
    user.sees_list({"a.jpg": 7, "b.png": 4})
    user.presses("c")
    user.sees("#photo-name", "b.png")
    user.waits_for_the_photo()

    page.fill("#classes input", "-red")
    page.click("#add-class")
    user.boxes(PLACES[5])
    page.click("#forget")
    user.opens(write_tray(odd, 3, 3))
    user.sees_list({"a.jpg": 7, "b.png": 10, odd: 6})
    user.presses("r")
    page.select_option("#shape", "circle")
    user.drags(user.on_screen((68, 66)), user.on_screen((68, 126)))
    user.sees_count(4)
    page.fill("#regions input", "dish")
    user.presses("Enter", "c")
    user.sees("#photo-name", "b.png")
    user.waits_for_the_photo()
    user.presses("f", "1")
    user.clicks(PLACES[11])
    user.sees_count(11)
    user.poses("classes")

    table = user.table()
    columns = "status", "count", "count -red", "count class 2", "count in dish"
    assert {name: [row[column] for column in columns] for name, row in table.items()} == {
        "trays/a.jpg": ["checked", "7", "7", "", ""],
        "trays/b.png": ["unchecked", "11", "5", "6", ""],
        f"./{odd}": ["checked", "4", "2", "2", "4"],
    }
    objects = user.downloads("#save-objects").read_text().splitlines()
    assert len(objects) == 1 + 22 and '"\'-red"' in objects[1]
    assert len(json.loads(user.downloads("#save-result").read_text())["classes"]["-red"]["points"]) == 5
    marked = np.asarray(Image.open(user.downloads("#save-picture")))
    assert np.abs(marked[round(156 * 1000 / 256), round(218 * 1000 / 256)] - CLASS_COLOUR).max() < 70

    user.unpacks("#save-labels", "labels")
    labelled = {sample.name: len(sample.points) for sample in read_dataset("labels").samples}
    assert labelled == {"trays_a.jpg": 7, "=it's <b>c.png [-red]": 2, "=it's <b>c.png [class 2]": 2}
    assert np.ptp(np.asarray(Image.open("labels/images/default/=it's <b>c.png"))[:, 135:]) == 0, "outside the region"
    run("train", "labels", "--init", "default", "--out", "run", "--steps", 1, "--batch-size", 1, "--crop", 96)
    assert Checkpoint.load(Path("run/model.safetensors"), weights=False).scorer

    page.click("#terminal summary")
    user.unpacks("#save-job", "job")
    monkeypatch.chdir("job")
    run(*shlex.split(page.inner_text("#command"))[1:])
    again = {Path(name).name: (row["count"], row["count -red"]) for name, row in read_table("counts.csv").items()}
    assert again == {Path(name).name: (row["count"], row["count -red"]) for name, row in table.items()}


def test_examples_add_up_and_everything_can_be_undone(user):
    page = user.page
    user.opens(write_tray("a.png", 8), write_tray("b.png", 5, 4))
    user.boxes(PLACES[0], PLACES[1])
    user.sees_list({"a.png": 8, "b.png": 5})
    assert page.locator("#photos span").all_inner_texts() == ["b.png", "a.png"], "the one with a reason is first"
    user.sees("#photos li:first-child", "left out")

    slip = user.on_screen(PLACES[10])
    user.drags(slip, slip + 6)
    user.sees("#notice", "too small")
    user.presses("k")
    user.sees("#reasons", "Left out")
    user.waits_for_the_photo()
    user.poses("left-out")
    user.boxes(PLACES[6])
    user.sees_list({"a.png": 8, "b.png": 9})
    user.examples.last.click()
    user.sees_count(5)
    user.presses("0")
    user.boxes(PLACES[6])
    expect(page.locator("#reasons li")).to_have_count(0)
    user.sees_count(5)
    saved = user.downloads("#save-exemplars")
    assert len(Exemplars.load(saved).not_patches) == 1

    page.click("#start-over")
    page.set_input_files("#exemplar-file", saved)
    expect(user.examples).to_have_count(3)
    user.opens("b.png")
    user.sees_count(5)
    for _ in range(5):
        page.click("#undo")
    user.sees_list({"a.png": 8, "b.png": 9})
    user.presses("Control+Shift+z")
    user.sees_count(5)


def test_the_example_lends_nothing_to_a_dropped_folder_and_its_command_runs(user, monkeypatch):
    user.page.click("#sample")
    user.sees_count(24)
    user.page.click("#terminal summary")
    user.poses("example")
    user.unpacks("#save-job", "job")
    command = shlex.split(user.page.inner_text("#command"))
    folder = Path(write_tray("dropped/own.png", 6)).parent.absolute()
    dragged, mouse = (
        {"items": [], "files": [str(folder)], "dragOperationsMask": 1},
        user.page.context.new_cdp_session(user.page),
    )
    for kind in ("dragEnter", "dragOver", "drop"):
        mouse.send("Input.dispatchDragEvent", {"type": kind, "x": 600, "y": 300, "data": dragged})
    user.sees("#photo-name", "dropped/own.png")
    user.sees("#status", "Drag a box")
    assert (user.examples.count(), user.page.inner_text("#count").isdigit()) == (0, False)
    monkeypatch.chdir("job")
    assert "coins.png: 24" in run(*command[1:]).out


def test_nothing_is_lost_on_reload_back_a_restart_or_a_second_tab(user, served):
    page = user.page
    user.opens(write_tray("a.png", 6), write_tray("b.png", 9))
    user.boxes(PLACES[0])
    user.sees_list({"a.png": 6, "b.png": 9})
    user.presses("f")
    user.clicks(PLACES[11])
    page.reload()
    user.sees_count(7)
    page.goto(f"{served.url}/health")
    page.go_back()
    user.sees_count(7)
    assert served.counter.finished == 2, "nothing was counted twice"
    user.waits_for_the_photo()

    served.stop()
    user.clicks(PLACES[10])
    user.sees("#status", "does not answer")
    user.sees("#count", "7")
    user.poses("failed")
    assert user.table()["a.png"]["status"] == "not counted"
    served.start()
    page.click("#retry")
    user.sees_count(8)

    second = User(page.context.new_page(), served.url)
    user.sees("#stopped", "another tab")
    second.sees_count(8)
    second.presses("Control+z", "Control+z")
    second.sees_count(6)
    second.page.click("#start-over")
    second.page.on("dialog", lambda dialog: dialog.accept())
    second.page.click("#erase")
    stored = "import('/page/storage.js').then(({keysOn}) => Promise.all(['files', 'results'].map(keysOn)))"
    eventually(lambda: second.page.evaluate(stored) == [[], []])


def test_a_long_count_shows_progress_and_a_cancelled_or_failed_one_keeps_the_last_result(user, served):
    page = user.page
    user.opens(write_tray("a.png", 6))
    user.boxes(PLACES[0])
    user.sees_count(6)
    served.counter.holds = lambda image: True
    user.boxes(PLACES[1], PLACES[2])
    user.sees("#status", "part 4 of 10")
    user.poses("counting")
    user.presses("c")
    user.sees("#notice", "not finished")
    page.click("#cancel")
    user.sees("#status", "cancelled")
    eventually(lambda: not served.counter.is_holding())

    served.counter.holds, served.counter.fault = lambda image: False, "the card is full."
    page.click("#retry")
    user.sees("#status", "The card is full")
    user.sees("#count", "6")
    served.counter.fault = None
    page.click("#retry")
    user.sees_count(6)
    assert served.counter.finished == 2, "neither the replaced count nor the cancelled one ran on"


def test_input_while_a_photo_loads_is_refused_aloud_and_a_bad_file_says_why(user):
    page, held = user.page, []
    Path("c.jpg").write_text("no photo")
    user.opens(write_tray("a.png", 6), write_tray("b.png", 9))
    user.boxes(PLACES[0])
    user.sees_list({"a.png": 6, "b.png": 9})
    page.route("**/preview", lambda route: held.append(route), times=1)
    user.presses("j", "f")
    user.clicks(PLACES[0])
    user.sees("#notice", "has not loaded")
    user.poses("loading")
    for _ in range(200):  # the request may reach the route after the notice shows
        if not held:
            page.wait_for_timeout(25)
    held[0].continue_()
    user.waits_for_the_photo()
    user.sees_count(9)
    user.presses("c")
    user.sees("#photo-name", "a.png")
    user.goes_to("b.png")
    user.clicks(PLACES[0])
    user.sees("#notice", "is checked")
    page.set_input_files("#files", "c.jpg")
    user.sees("#loading", "not an image")
    user.sees("#photos li:first-child", "not an image")
    assert [row["corrections"] for row in user.table().values()] == ["0"] * 3
    page.click("#remove-photo")
    user.sees("#tally", "1 of 2")


def test_sure_doubtful_and_left_out_look_different_and_a_region_spares_checked_photos(user):
    def with_doubts(route):
        answer = route.fetch().json()
        sure, doubtful, *others = sorted(answer["record"]["objects"], key=lambda entry: entry["x"])
        objects = [sure | {"score": 1}, doubtful | {"score": 0.6}]
        route.fulfill(json=answer | {"record": answer["record"] | {"objects": objects, "left_out": others}})

    user.page.route("**/page/review", with_doubts, times=1)
    user.opens(write_tray("a.png", 3))
    user.boxes(PLACES[2])
    user.sees_count(3)
    colours = [np.abs(user.around(place) - CLASS_COLOUR).max(2) < 40 for place in PLACES[:3]]
    sure, doubtful, left_out = (np.argwhere(where) for where in colours)
    assert np.ptp(sure[:, 0]) < 12 < np.ptp(doubtful[:, 0]) and len(left_out) == 0

    user.presses("c")
    user.opens(write_tray("b.png", 4), write_tray("c.png", 8))
    user.presses("r")
    user.drags(user.on_screen((5, 5)), user.on_screen((128, 126)))
    user.page.click("#share-regions")
    user.sees_list({"a.png": 3, "b.png": 2, "c.png": 4})
    user.page.click("#regions button")
    user.sees_count(4)


def test_the_keyboard_draws_corrects_and_reclasses(user):
    user.opens(write_tray("a.png", 7, 5))
    user.page.focus("#canvas")
    step = 10 / (user.on_screen((1, 0)) - user.on_screen((0, 0)))[0]

    def moves(right, down):
        for keys, pixels in ((("ArrowLeft", "ArrowRight"), right), (("ArrowUp", "ArrowDown"), down)):
            user.presses(*[keys[pixels > 0]] * round(abs(pixels) / step))

    for way in ((15, -15), (30, 30)):
        moves(*way)
        user.presses("Enter")
    user.sees_count(12)
    user.page.click("#add-class")
    user.boxes(PLACES[0])
    user.sees_count(12)
    user.presses("s", "2")
    user.clicks(PLACES[11])
    user.presses("1")
    user.clicks(PLACES[1])
    user.sees("#lessons", "2 corrections")
    user.sees_count(12)
    objects = json.loads(user.downloads("#save-result").read_text())["objects"]
    assert {entry["class"] for entry in objects if entry["y"] > 126} == {"class 2"}
    user.presses("f", "n")
    user.poses("keyboard")
    user.presses("Enter")
    user.sees("#lessons", "3 corrections")
    expect(user.page.locator("#count:not(.stale)")).not_to_have_text("12")


@pytest.mark.parametrize("user", [PHONE], indirect=True)
def test_on_a_phone(user):
    page = user.page
    user.opens(write_tray("a.png", 9))
    touch = page.context.new_cdp_session(page)

    def swipes(*fingers):
        for kind, moment in (("touchStart", 0), ("touchMove", 1)):
            points = [dict(zip("xy", user.on_screen(finger[moment]), strict=True)) for finger in fingers]
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    swipes([(60, 170), (100, 40)])
    user.taps(np.subtract(PLACES[0], 15))
    user.poses("phone-corner")
    user.taps(np.add(PLACES[0], 15))
    user.sees_count(9)
    assert user.examples.count() == 1, "the swipe drew nothing"
    assert user.around(PLACES[5], 10).min(2).max() > 200, (
        "a mark has white in it, which shows on a marble of any colour"
    )

    page.tap("[data-tool=fix]")
    user.taps(PLACES[11])
    user.sees_count(10)
    user.taps(PLACES[11], off=(-14, -14))
    user.sees_count(9)
    page.tap("[data-tool=region]")
    page.select_option("#shape", "polygon")
    for place in ((5, 5), (200, 5), (128, 126), (5, 126), (5, 5)):
        user.taps(place)
    user.sees_count(5)
    user.poses("phone")
    page.tap("[data-tool=fix]")
    user.taps(PLACES[11])
    user.sees("#notice", "outside what is counted")

    scale = "import('/page/view.js').then(({view}) => view.scale)"
    fitted = page.evaluate(scale)
    swipes([(110, 96), (60, 96)], [(146, 96), (196, 96)])
    eventually(lambda: page.evaluate(scale) > 2 * fitted)
    zoomed = page.evaluate(scale)
    page.set_viewport_size({"width": 390, "height": 660})
    user.canvas()
    assert page.evaluate(scale) == zoomed
    page.tap("#zoom-fit")
    page.set_viewport_size({"width": 667, "height": 320})
    user.canvas()
    assert 256 * page.evaluate(scale) > 330
    user.poses("phone-landscape")


def test_a_density_is_shown_as_its_sum_and_takes_no_corrections(user, served, counter):
    served.counter.counter = Counter(backend=counter.backend, raw=True)
    user.page.reload()
    user.waits_for_the_page()
    user.opens(write_tray("a.png", 6))
    user.boxes(PLACES[0])
    user.page.wait_for_selector("#count:not(.stale)")
    user.presses("f")
    user.clicks(PLACES[1])
    user.sees("#notice", "whole objects")
    row = user.table()["a.png"]
    assert (float(row["count"]), row["low"]) == (pytest.approx(6, rel=0.3), "")
