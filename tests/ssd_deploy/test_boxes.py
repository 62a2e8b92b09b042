import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ssd_deploy.boxes import fit_boxes, parse_box_text, parse_boxes, parse_region
from ssd_deploy.errors import InputError

TWO = [[1, 2, 30, 40], [5.5, 6, 70, 80]]


def lists(classes):
    return {name: rows.tolist() for name, rows in classes.items()}


@pytest.mark.parametrize(
    "typed",
    [
        TWO,
        np.array(TWO),
        [[[1, 2], [30, 40]], [[5.5, 6], [70, 80]]],
        "1,2,30,40 5.5,6,70,80",
        "1, 2, 30, 40; 5.5, 6, 70, 80;",
        "(1,2,30,40),(5.5,6,70,80)",
        ["1,2,30,40", "5.5,6,70,80"],
        ["1", "2", "30", "40", "5.5,", "6,", "70,", "80"],
        json.dumps(TWO),
        json.dumps({"boxes": TWO}),
        json.dumps({"image": "a.jpg", "size": [640, 480], "taken": "2024-01-02 10:00", "boxes": TWO}),
        '[{"x1": 1, "y1": 2, "x2": 30, "y2": 40}, {"x": 5.5, "y": 6, "width": 64.5, "height": 74}]',
    ],
)
def test_typed_forms(typed):
    assert lists(parse_boxes(typed)) == {"object": TWO}


@pytest.mark.parametrize(
    "text",
    [
        "1 2 30 40\n5.5  6  70  80",
        "\ufeffx1,y1,x2,y2\r\n1,2,30,40\r\n,,,\r\n\r\n5.5,6,70,80\r\n",
        "X1;Y1;X2;Y2\n1;2;30;40\n5,5;6;70;80\n;;;\n",
        "1;2;30;40\n5,5;6;70;80\n",
        "1,2,30,40; 5.5,6,70,80\n",
        'sep=,\n"1","2","30","40"\n"5.5","6","70","80"',
        "Boxes on my photo\n# drawn by eye\n1\t2\t30\t40\n5.5\t6\t70\t80\n",
        "y1,x1,y2,x2\n2,1,40,30\n6,5.5,80,70\n",
        "class,x1,y1,x2,y2\nobject\xa0,1,2,30,40\nobject,5.5,6,70,80\nTotal,6.5,8,100,120\n",
        ",x_min,y_min,x_max,y_max\n0,1,2,30,40\n1,5.5,6,70,80\n",
        "x,y,width (px),height (px)\n1,2,29,38\n5.5,6,64.5,74\n",
        "\ufeff" + json.dumps(TWO, indent=2),
    ],
)
def test_saved_forms(text, tmp_path):
    (path := tmp_path / "boîtes.csv").write_bytes(text.encode())
    assert lists(parse_boxes(str(path))) == lists(parse_boxes(path)) == {"object": TWO}


def test_named_classes(tmp_path):
    (table := tmp_path / "classes.csv").write_text("label,x1,y1,x2,y2\nred pill,1,2,30,40\né,5.5,6,70,80", "utf-8")
    (one := tmp_path / "one.txt").write_text("5.5 6 70 80")
    for typed in (table, ["red pill=1,2,30,40", f"é={one}"], {"red pill": TWO[0], "é": "5.5,6,70,80"}):
        assert lists(parse_boxes(typed)) == {"red pill": TWO[:1], "é": TWO[1:]}


@pytest.mark.parametrize("other", ["cans", "Boxes", "labels", "image"])
def test_a_class_named_boxes_hides_no_other(other):
    both = {"boxes": TWO[:1], other: TWO[1:]}
    assert lists(parse_boxes(both)) == lists(parse_box_text(json.dumps(both))) == both


@pytest.mark.parametrize(
    "typed",
    [
        {"boxes": TWO[0], "cans": TWO[1]},
        {"boxes": "1,2,30,40", "cans": "5.5,6,70,80"},
        {"boxes": TWO, "labels": ["boxes", "cans"], "scores": [0.9, 0.8]},
        [{"label": "boxes", "boxes": TWO[:1]}, {"label": "cans", "boxes": TWO[1:]}],
    ],
)
def test_every_class_of_a_mapping_is_kept(typed):
    assert lists(parse_boxes(typed)) == lists(parse_boxes(json.dumps(typed))) == {"boxes": TWO[:1], "cans": TWO[1:]}


def test_classes_may_have_the_names_of_columns():
    sides = dict.fromkeys(["left", "top", "right", "bottom"], TWO)
    assert lists(parse_boxes(sides)) == sides


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ({"boxes": TWO, "cans": [[1, 2, 3]]}, "3 numbers"),
        ({"boxes": TWO, "cans": "missing.txt"}, "neither a number nor a file"),
        ({"boxes": TWO, "labels": ["a"]}, "one label for each box"),
        ('{"red": [1, 2, 3, 4], "red": [5, 6, 7, 8]}', "'red' is given twice"),
        (dict.fromkeys(["x1", "y1", "x2", "y2"], (1, 2, 3, 4)), "one object for each box"),
        ("1,2,3", "3 numbers"),
        ("1,2,3 4,5,6,7,8", "3 numbers"),
        ("1,2,3,nan", "neither a number nor a file"),
        ("missing.txt", "neither a number nor a file"),
        ([[1, 2, 3, 4], [1, 2]], "not rows of numbers"),
        ([[1, 2, 3, 4, 5]] * 4, "5 numbers"),
        ([], "no boxes"),
        ([[1, 2, 30, 40]] * 17, "limit is 16"),
        ({f"class {i}": TWO for i in range(33)}, "limit is 32"),
    ],
)
def test_bad_boxes_name_the_cause(typed, cause):
    with pytest.raises(InputError, match=cause):
        parse_boxes(typed)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"cx,cy,w,h\n1,2,30,40", "line 1"),
        (b"x1,y1,x2,y2\n1,5,2,30,40", "more cells"),
        (b"1,100\t2\t1,200\t40", "thousands or decimals"),
        (b'// mine\n{"red": [1, 2, 30, 40]}', "not valid JSON"),
        (b"1,2,30,40\n1,2,3O,40", "line 2"),
        (b"1,2,3O,40\n1,2,30,40", "line 1"),
        (b"0 0.5 0.5 0.1 0.1\n" * 4, "5 numbers"),
        ("1,2,30,40".encode("utf-16"), "UTF-8"),
        pytest.param(b" " * (2 << 20), "limit", id="huge"),
    ],
)
def test_unclear_files_are_refused(content, cause, tmp_path):
    (path := tmp_path / "boxes.txt").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        parse_boxes(path)


@pytest.mark.parametrize(
    ("box", "cause"),
    [
        ("30,40,1,2", "inverted"),
        ("5,5,5,9", "empty"),
        ("200,0,230,30", "outside"),
        ("90,0,150,30", "outside"),
        ("5,5,6,9", "under 2"),
    ],
)
def test_unusable_boxes_state_the_order_and_the_size(box, cause):
    with pytest.raises(InputError, match=rf"{cause}.*x1,y1,x2,y2.*100x50"):
        fit_boxes(parse_boxes(box), 100, 50)


def test_a_slight_overhang_is_trimmed():
    assert lists(fit_boxes(parse_boxes("-2,10,30,51"), 100, 50)) == {"object": [[0, 10, 30, 50]]}


def test_regions():
    assert parse_region("1,2,3,4").tolist() == [[1, 2], [3, 2], [3, 4], [1, 4]]
    assert parse_region("0,0 9,0 0,9").shape == (3, 2)
    with pytest.raises(InputError):
        parse_region("3,4,1,2")


@given(
    st.lists(st.lists(st.floats(-1e5, 1e5), min_size=4, max_size=4), min_size=1, max_size=16),
    st.sampled_from([",", ", ", " "]),
    st.sampled_from([" ", ";", " ; ", "\n"]),
)
def test_any_boxes_survive_any_separators(rows, within, between):
    assert lists(parse_boxes(between.join(within.join(map(repr, row)) for row in rows))) == {"object": rows}


@given(
    st.text('0123456789,; .-e[]{}":=xy\n')
    | st.recursive(
        st.none() | st.integers() | st.text("1,x"),
        lambda inner: (
            st.lists(inner) | st.dictionaries(st.sampled_from(["boxes", "labels", "label", "x1", "a"]), inner)
        ),
        max_leaves=8,
    ).map(json.dumps)
)
def test_any_text_gives_boxes_or_an_input_error(text):
    try:
        classes = parse_box_text(text)
    except InputError:
        return
    assert all(rows.shape[1:] == (4,) and np.isfinite(rows).all() for rows in classes.values())
