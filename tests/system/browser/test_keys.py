import json

import pytest
from playwright.sync_api import expect

from tests.support.records import SLIP, numbered
from tests.system.browser.screen import Screen

pytestmark = pytest.mark.browser

_ = None


def test_real_traces_labelled_in_both_modes_are_in_the_prm800k_export(
    site, api, new_page, real_data
):
    file = real_data / "processbench/gsm8k.json"
    records = json.loads(file.read_text())[:4]
    site.run("import", file, "--project", "gsm8k", "--without-labels")
    site.run("project", "gsm8k", "--set", "blind_share=0", "--set", "order=sequential")
    screen = Screen(new_page(), api, "gsm8k")

    screen.finish("2 x Enter")
    screen.finish("a Enter")
    site.run("project", "gsm8k", "--set", "mode=every_step")
    screen.page.reload()
    screen.finish("x c n a Enter")
    screen.finish("2 x x a Enter")

    lines = screen.export("prm800k")
    lengths = [len(record["steps"]) for record in records]
    assert [[s["completions"][0]["rating"] for s in line["label"]["steps"]] for line in lines] == [
        [1, -1],
        [1] * lengths[1],
        [-1, 1, 0] + [1] * (lengths[2] - 3),
        [1, -1, -1] + [1] * (lengths[3] - 3),
    ]
    for line, record in zip(lines, records, strict=True):
        texts = [step["completions"][0]["text"] for step in line["label"]["steps"]]
        assert line["question"]["problem"] == record["problem"]
        assert texts == record["steps"][: len(texts)]
        assert line["label"]["total_time"] > 0


def test_first_error_keys_do_what_the_guide_says(open_screen):
    screen = open_screen(numbered(1, steps=6))

    for keys, ratings, cursor in [
        ("n", [0, _, _, _, _, _], 2),
        ("5 x", [0, 1, 1, 1, -1, _], 5),
        ("ArrowDown c a", [0, 1, 1, 1, -1, _], 6),
        ("2 x", [0, -1, _, _, _, _], 2),
        ("u", [0, 1, 1, 1, -1, _], 2),
        ("5 Backspace", [0, 1, 1, 1, _, _], 5),
        ("1 Enter", [0, 1, 1, 1, _, _], 5),
        ("Shift+A", [0, 1, 1, 1, 1, 1], 5),
        ("Control+x", [0, 1, 1, 1, 1, 1], 5),
    ]:
        screen.press(keys)
        assert (screen.ratings, screen.cursor) == (ratings, cursor), keys

    screen.finish("Enter")
    screen.shows("The work is finished")
    assert screen.stored() == [[0, 1, 1, 1, 1, 1]]


def test_every_step_mode_goes_on_after_an_error(open_screen):
    screen = open_screen([SLIP], mode="every_step")

    screen.finish("x c x Enter")

    assert screen.stored() == [[-1, 1, -1]]


def test_a_correction_straight_after_an_error_is_for_that_step(open_screen):
    screen = open_screen([SLIP], mode="every_step")

    screen.press("x t 1 e 6 0 Enter")
    screen.finish("c x Enter")

    [annotation] = screen.annotations()
    [note] = annotation["notes"]
    assert annotation["ratings"] == [-1, 1, -1]
    assert (note["step"], note["error_kind"], note["alternatives"][0]["text"]) == (
        1,
        "Calculation",
        "60",
    )


def test_a_double_click_passes_one_verdict(open_screen):
    screen = open_screen(numbered(3))
    screen.page.wait_for_load_state("networkidle")

    screen.page.get_by_role("button", name="Bad problem").dblclick(delay=60)

    screen.shows("Problem 2")
    assert len(screen.annotations()) == 1


def test_three_ratings_of_one_step_leave_the_last(open_screen):
    screen = open_screen([SLIP])

    screen.finish("c ArrowUp n ArrowUp x Enter")

    assert screen.stored() == [[-1, _, _]]


def test_forty_steps_need_no_mouse_and_the_current_one_stays_in_view(open_screen):
    screen = open_screen(numbered(1, steps=40))

    for number in range(1, 40):
        screen.press("c")
        expect(screen.step(number + 1)).to_be_in_viewport(ratio=1)
    screen.press("1 2")
    assert screen.cursor == 12
    screen.page.wait_for_timeout(800)
    screen.press("3")
    expect(screen.step(3)).to_be_in_viewport(ratio=1)
    screen.press("n 4 0")
    expect(screen.page.get_by_role("heading", name="Problem")).to_be_in_viewport()
    screen.finish("x Enter")

    assert screen.stored() == [[1, 1, 0] + [1] * 36 + [-1]]


def test_typing_in_a_comment_rates_nothing(open_screen):
    screen = open_screen([SLIP])

    screen.press("m")
    screen.page.keyboard.type("123 cx")
    screen.press("Enter")

    assert (screen.ratings, screen.cursor) == ([_, _, _], 1)
    expect(screen.step(1)).to_contain_text("123 cx")


def test_notes_corrections_and_alternatives_are_stored(open_screen):
    first = {"text": "15 × 4 = 50", "alternatives": ["15 × 4 = 60", "15 × 4 = 70"]}
    screen = open_screen([SLIP | {"steps": [first, "So 350."]}], error_kinds=["Units", "Slip"])
    expect(screen.step(1).get_by_text("Alternatives")).to_have_count(1)
    expect(screen.step(1).get_by_text("Alternatives")).to_be_hidden()

    screen.press("x f t 2 l c x Enter")
    for key, text in {"e": "It is 60.", "m": "Off by ten", "w": "Easy one"}.items():
        screen.press(key)
        screen.page.keyboard.type(text)
        screen.press("Escape")
    screen.finish("Enter")

    [annotation] = screen.annotations()
    [note] = annotation["notes"]
    assert (annotation["ratings"], annotation["comment"]) == ([-1, _], "Easy one")
    assert (note["comment"], note["error_kind"], note["flagged"]) == ("Off by ten", "Slip", True)
    assert [(a["text"], a["rating"], a["source"]) for a in note["alternatives"]] == [
        ("15 × 4 = 60", 1, "model"),
        ("15 × 4 = 70", -1, "model"),
        ("It is 60.", None, "human"),
    ]


def test_skip_give_up_and_bad_problem(open_screen):
    screen = open_screen(numbered(3))

    for keys in ("s", "c g", "p"):
        screen.finish(keys)

    screen.shows("Your part is finished")
    endings = [(each["finish"], each["ratings"]) for each in screen.annotations()]
    assert endings == [("give_up", [1, _, _]), ("bad_problem", [_, _, _])]


def test_going_back_revises_or_takes_back_a_skip_and_then_returns(open_screen):
    screen = open_screen(numbered(3))
    screen.finish("a Enter")
    screen.finish("s")
    screen.press("n")

    screen.finish("b")
    screen.finish("b")
    screen.finish("2 x Enter")
    screen.finish("x Enter")

    screen.shows("Problem 3")
    assert screen.ratings == [0, _, _]
    first, second, _third = screen.export("traces")
    assert [a["ratings"] for a in first["history"] + first["annotations"]] == [
        [1, 1, 1],
        [1, -1, _],
    ]
    assert second["label"]["ratings"] == [-1, _, _]


def test_my_labels_reopens_work_as_a_new_revision(open_screen):
    screen = open_screen(numbered(2))
    screen.finish("2 x Enter")
    screen.stored()

    screen.page.get_by_role("link", name="My labels").click()
    expect(screen.page.get_by_role("table")).to_contain_text("First error at step 2")
    screen.page.get_by_role("link", name="Reopen").click()
    expect(screen.step(2)).to_have_attribute("data-rating", "-1")
    screen.press("c")
    screen.page.reload()
    screen.finish("c Enter")

    screen.shows("Problem 2")
    assert screen.stored() == [[1, 1, 1]]
    assert len(screen.export("traces")[0]["history"]) == 1


@pytest.mark.parametrize("gesture", ["click", "tap"])
def test_everything_works_without_a_keyboard(open_screen, new_page, gesture):
    page = new_page(has_touch=gesture == "tap", viewport={"width": 768, "height": 1024})
    screen = open_screen(numbered(2), page=page)

    def use(name, within=page):
        getattr(within.get_by_role("button", name=name).first, gesture)()

    use("Neutral", screen.step(1))
    use("Incorrect", screen.step(3))
    use("undo")
    use("Incorrect", screen.step(2))
    for name in ("flag as unclear", "kind of error", "Logic", "comment"):
        if gesture == "tap" and name != "Logic":
            use("More for this step", screen.step(2))
        use(name)
    page.get_by_label("Comment on step 2").fill("Why?")
    use("Submit: first error at step 2")
    screen.shows("Problem 2")
    use("rest correct")
    use("Submit: no error")

    first, second = screen.annotations()
    assert (first["ratings"], second["ratings"]) == ([0, -1, _], [1, 1, 1])
    assert first["notes"] == [
        {"step": 2, "comment": "Why?", "error_kind": "Logic", "flagged": True}
    ]


def test_enter_after_a_click_submits(open_screen):
    screen = open_screen([SLIP])

    screen.step(2).get_by_role("button", name="Incorrect").click()
    screen.finish("Enter")

    assert screen.stored() == [[1, -1, _]]


def test_a_long_break_is_not_counted_as_work(open_screen, new_page):
    page = new_page()
    page.clock.install()
    screen = open_screen([SLIP], page=page)

    page.clock.fast_forward("00:30")
    screen.press("c")
    page.clock.fast_forward("50:00")
    screen.finish("a Enter Enter")

    assert 150_000 <= screen.annotations()[0]["active_ms"] < 200_000
