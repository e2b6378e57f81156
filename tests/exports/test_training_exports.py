"""The exports for one way of training each. Expected values were worked out apart from them."""

import json

import pytest

from annotate.exports.registry import EXPORTERS
from annotate.models import ModelServer
from steplabel.rewards import similarity, similarity_reward
from tests.support.records import SLIP, agent_run, attempts, golden, rated, suggested
from tests.support.site import wait_until
from tests.support.worker import Worker

PROMPT = "What is 15 × 24?\n\n"
FIXED = {"text": "15 × 4 = 60", "source": "human"}
SOUND = SLIP | {"steps": ["15 × 4 = 60", "15 × 20 = 300", "300 + 60 = 360", "Answer: 360"]}


def noted(ratings, *notes, record=SLIP, **more):
    return record | {"annotations": [{"ratings": ratings, "notes": list(notes), **more}]}


def pairs(person, query=""):
    return {(r["chosen"], r["rejected"], r["origin"]) for r in person.export("step-dpo", query)}


def test_step_dpo_pairs_corrections_and_rated_alternatives(researcher):
    others = [
        {"text": "Hm.", "rating": 0},
        {"text": "?", "rating": 1, "flagged": True},
        {"text": "-"},
    ]
    researcher.upload([noted([1, -1], {"step": 2, "alternatives": [FIXED, *others]})])

    assert pairs(researcher) == {
        ("15 × 4 = 60", "300 + 50 = 350", "correction"),
        ("15 × 4 = 60", "Hm.", "correction"),
        ("Hm.", "300 + 50 = 350", "ratings"),
    }
    row = researcher.export("step-dpo")[0]
    assert (row["prompt"], row["depth"]) == (f"{PROMPT}15 × 4 = 50\n\n", 1)


def test_step_dpo_pairs_tree_siblings_unless_a_rating_says_otherwise(researcher):
    researcher.upload(attempts("a b 42", "a c 1", "a c 2", "d 42"))
    assert pairs(researcher, "min_trials=1") == {("b", "c", "tree"), ("d", "a", "tree")}
    assert pairs(researcher, "min_trials=2") == set()

    researcher.upload([rated([1, -1], record=attempts("a b 42")[0])])

    assert pairs(researcher, "min_trials=1") == set()


def test_step_dpo_blames_a_step_for_an_outcome_only_if_it_is_last_or_often_tried(researcher):
    researcher.upload(attempts("lucky 42", "unlucky 1", problem="Once"))
    researcher.upload(attempts(*["good 42"] * 4, *["bad 1"] * 4, problem="Often"))
    researcher.upload(attempts("same 42", "same 1", problem="Last"))

    assert pairs(researcher) == {
        ("good", "bad", "tree"),
        ("So it is \\boxed{42}.", "So it is \\boxed{1}.", "tree"),
    }


def test_kto_has_each_step_once_and_none_whose_ratings_clash(researcher):
    other = SLIP | {"steps": ["15 × 4 = 50", "Hm.", "So."]}
    researcher.upload(
        [noted([-1], {"step": 1, "alternatives": [FIXED]}), rated([1, 0], record=other)]
    )
    researcher.upload([rated([1, 1, 1, 1], record=SOUND)])

    rows = [(r["completion"], r["label"]) for r in researcher.export("kto", "neutral=false")]

    assert rows[:2] == [("15 × 4 = 60", True), ("Hm.", False)]
    assert len(rows) == 5


def test_tree_grpo_adds_the_advantage_within_a_tree_to_that_within_the_problem(researcher):
    researcher.upload(
        attempts("a 42", "a 1", "d 2", "d 3") + attempts("x 1", "y 2", problem="Hard")
    )

    rows = researcher.export("advantages")

    # Over all, the mean is 1/4 and the deviation 1/2. In the first tree they are 1/2 and 0.7071.
    assert [r["advantage"] for r in rows] == pytest.approx([2.2071, -1.2071, -0.5, -0.5], abs=1e-4)
    assert rows[0]["advantages"] == pytest.approx([0.5, 2.2071], abs=1e-4)


def test_ms_grpo_gives_every_step_the_episodes_advantage_and_counts_repeats(researcher):
    researcher.upload(attempts("a 42", "b 1", "b 1", "b 1"))

    rows = researcher.export("advantages", "credit=ms-grpo")

    assert [(r["advantages"], r["count"]) for r in rows] == [([1.5, 1.5], 1), ([-0.5, -0.5], 3)]


def test_toolpo_adds_the_credit_for_correct_calls_to_the_calls_alone(researcher, steplabel, work):
    good, other, bad = ("f", {}, "ok"), ("g", {}, "ok"), ("f", {}, "Error: no")
    done = {"role": "assistant", "content": "Done."}
    runs = [((good, other), 1), ((good, bad), 0), ((bad,), 0)]
    researcher.upload([agent_run(*calls, done, reward=reward) for calls, reward in runs])
    assert researcher.export("advantages", "credit=toolpo") == []
    researcher.order("tools")
    work()

    researcher.upload([agent_run(bad, bad, done, reward=1)])  # not checked, so left out

    rows = researcher.export("advantages", "credit=toolpo&machine_labels=tools")

    # The mean reward is 1/3, and the mean number of correct calls is 1.
    assert rows[0]["advantages"] == pytest.approx([5 / 3, None, 5 / 3, None, 2 / 3])
    assert rows[2]["advantages"] == pytest.approx([-4 / 3, None, -1 / 3])


def test_pure_puts_nearly_all_the_credit_on_the_worst_step(researcher):
    researcher.upload(
        [SOUND | {"suggestions": [{"source": "m", "scores": [0.95, 0.9, 0.15, 0.8]}]}]
    )

    (row,) = researcher.export("advantages", "credit=pure&scores=m")

    assert row["advantages"] == pytest.approx([0, 0, -0.7, 0], abs=1e-5)
    assert "needs a reward model" in researcher.get("exports/advantages/", credit="pure").text


def test_next_step_takes_sound_traces_only(researcher):
    lucky = SLIP | {"steps": ["Guess.", "Answer: 360"]}
    researcher.upload([rated([1, 0, 1, 1], record=SOUND), rated([1, 1, 1]), lucky])

    rows = researcher.export("next-step")

    assert [r["next_step"] for r in rows] == SOUND["steps"][1:]
    assert rows[0]["prompt"] == f"{PROMPT}15 × 4 = 60\n\n"
    assert len(researcher.export("next-step", "trust_outcomes=true")) == 4


def test_the_similarity_reward():
    chat = [{"role": "assistant", "content": "<think>Hm.</think> 15 x 4 = 50"}]

    # Ten of eleven characters match: 2 * 10 / 22.
    assert similarity_reward(completions=[chat], next_step=["15 x 4 = 60"], prompts=[""]) == [
        10 / 11
    ]
    assert [similarity(each, "a") for each in ("<think>a", "<think>a</think>", "a")] == [-1, -1, 1]


def test_the_curriculum_runs_from_nearly_finished_back_to_empty(researcher):
    researcher.upload([rated([1, 1, 1, 1], record=SOUND)])

    rows = researcher.export("reverse-curriculum", "stages=3")

    assert [(r["stage"], r["steps_given"], r["steps_left"]) for r in rows] == [
        (1, 3, 1),
        (2, 1, 3),
        (3, 0, 4),
    ]
    assert (rows[-1]["prompt"], rows[-1]["answer"]) == (PROMPT, "360")


def judged(record, *replies):
    transcripts = [
        {"text": f"I checked.\nVerdicts:\n{lines}", "verdict": ""}
        for reply in replies
        for lines in ["\n".join(f"Step {n}: {w}" for n, w in enumerate(reply.split(), 1))]
    ]
    run = {"source": "judge", "method": "judge", "ratings": [1], "transcripts": transcripts}
    return record | {"suggestions": [run]}


def test_critiques_keep_a_judge_that_people_bear_out_and_peoples_own_reasons(researcher):
    note = {"step": 1, "comment": "Four 15s are 60.", "alternatives": [FIXED]}
    wrong = judged(noted([-1], note), "incorrect correct correct", "correct incorrect correct", "")
    researcher.upload([wrong, judged(rated([1] * 4, record=SOUND), "correct " * 4)])

    by_judge, by_person, sound = researcher.export("critiques")

    assert "Step 1: incorrect" in by_judge["messages"][1]["content"]
    assert by_person["messages"][1]["content"] == (
        "On step 1: Four 15s are 60.\nIt should read: 15 × 4 = 60\n\nVerdicts:\nStep 1: incorrect"
    )
    assert "<step_2>" not in by_person["messages"][0]["content"]
    assert [r["has_error"] for r in researcher.export("critiques", "balance=true")] == [True, False]
    assert sound["origin"] == "judge"


def test_outcomes_keep_the_response_as_it_was_written(researcher):
    response = "First,\n\n\nthen.\n\nThe answer is 42."
    researcher.upload([{"problem": "P", "answer": "42", "response": response}, SLIP])
    researcher.upload([{"problem": "Q", "steps": ["No reference."]}])

    rows = researcher.export("outcomes")

    assert rows[0] == {"prompt": "P", "completion": response, "label": True}
    assert [row["label"] for row in rows] == [True, False]


def test_what_an_agent_did_not_write_is_tagged_and_in_its_place(researcher):
    run = agent_run(("f", {}, "ok"), {"role": "assistant", "content": "Done."}, "Bye.", reward=1)
    researcher.upload([run | {"system": "Be kind."}])

    (row,) = researcher.export("outcomes")

    assert row["prompt"] == "<system>\nBe kind.\n</system>\n\n<user>\nFind it.\n</user>\n\n"
    assert row["completion"].endswith("<tool_response>\nok\n</tool_response>\n\nDone.")


def test_an_outcome_never_overrules_a_rating_that_blind_only_leaves_out(researcher):
    right, wrong = attempts("a b 42", "a c 1")
    researcher.upload([noted([1, -1], record=right, suggested_by=["judge"]), wrong])

    assert researcher.export("next-step", "trust_outcomes=true&blind_only=true") == []
    assert pairs(researcher, "blind_only=true") == set()


@pytest.mark.parametrize("name", ["advantages", "outcomes", "step-dpo"])
def test_a_bad_problem_is_left_out_and_counted(researcher, name):
    researcher.upload([noted([], record=r, finish="bad_problem") for r in attempts("a 42", "b 1")])

    report = researcher.get(f"exports/{name}/report/").json()

    assert (report["rows"], list(report["losses"].values())) == (0, [2])


def test_answers_to_a_checklist_go_when_someone_calls_the_problem_bad(researcher):
    answered = {"annotator": "a", "ratings": [-1], "checks": [{"criterion": "A", "met": True}]}
    faulted = {"annotator": "b", "ratings": [], "finish": "bad_problem"}
    kept, gone = attempts("a 42", "b 1")
    researcher.upload(
        [kept | {"annotations": [answered]}, gone | {"annotations": [answered, faulted]}]
    )

    report = researcher.get("exports/checklist/report/").json()

    assert (report["rows"], list(report["losses"].values())) == (1, [1])


def test_an_alternative_that_is_rated_incorrect_is_a_lesson_too(researcher):
    note = {"step": 1, "alternatives": [{"text": "15 × 4 = 50", "rating": -1}]}
    researcher.upload([noted([1] * 4, note, record=SOUND)])

    _, mistake = researcher.export("lessons")

    assert (mistake["wrong_step"], mistake["correction"]) == ("15 × 4 = 50", "15 × 4 = 60")


@pytest.fixture
def mistakes(researcher):
    kinds = ["Logic", "Calculation", "", "Calculation"]
    researcher.upload(
        [
            noted(
                [-1],
                {"step": 1, "error_kind": k, "alternatives": [FIXED]},
                record=SLIP | {"problem": str(n)},
            )
            for n, k in enumerate(kinds)
        ]
        + [rated([1] * 4, record=SOUND)]
    )


def test_lessons_group_mistakes_by_kind(researcher, mistakes):
    rows = researcher.export("lessons")

    assert [r["error_kind"] for r in rows] == [
        None,
        "Calculation",
        "Calculation",
        "Logic",
        "Not given",
    ]
    assert (rows[0]["type"], rows[0]["steps"]) == ("demonstration", SOUND["steps"])
    assert (rows[1]["wrong_step"], rows[1]["correction"]) == ("15 × 4 = 50", "15 × 4 = 60")


@pytest.mark.once
def test_a_model_distils_lessons_for_the_command_and_for_a_snapshot(
    researcher, admin, mistakes, model, steplabel, work
):
    lesson = "**Mistake:** A slip.\nWhy it happens: Haste.\nHow to avoid: Check."
    model.script = lambda *_: lesson
    admin.api.post(
        "/api/v1/servers/", {"name": "m", "model": "m", "url": model.url}, "application/json"
    )

    result = steplabel("export", "--project", "maths", "--format", "lessons", "--server", model.url)
    researcher.send_form(
        "export/",
        format="lessons",
        neutral="true",
        name="a",
        snapshot="",
        **{"lessons.server": "m"},
    )
    work()

    for text in (result.out, b"".join(researcher.get("snapshots/a/").streaming_content)):
        distilled = [row for row in map(json.loads, text.splitlines()) if "model" in row]
        assert [(r["description"], r["how_to_avoid"]) for r in distilled] == [
            ("A slip.", "Check.")
        ] * 3
    assert "reply was unreadable: 1" in result.err
    assert "Keep this as a snapshot" in researcher.get("exports/lessons/", server="m").text


def test_removing_its_server_stops_the_distilling_of_lessons(
    transactional_db, researcher, admin, mistakes, model
):
    server = ModelServer.objects.create(name="m", model="m", url=model.url)
    model.held_after = 0
    choices = {"format": "lessons", "neutral": "true", "name": "a", "lessons.server": "m"}
    researcher.send_form("export/", snapshot="", **choices)
    worker = Worker()
    wait_until(lambda: model.asked)

    admin.browser.post(f"/servers/{server.pk}/change/", {"action": "remove"})
    worker.finish()

    assert researcher.project.jobs.get(kind="snapshot").cause == "Its model server was removed."


@pytest.mark.parametrize(
    "name", [name for name, each in EXPORTERS.items() if not each.is_importable]
)
def test_none_holds_gold_or_a_machines_labels_unasked(researcher, name):
    gold = [rated([1, -1], record=each) for each in golden(2)]
    unanswered = {"problem": "P", "steps": ["a", "b"]}
    researcher.upload([*gold, suggested([1, 1], record=unanswered)])

    assert researcher.export(name) == []
    assert all(
        r["label_source"] == "machine" for r in researcher.export(name, "machine_labels=machine-1")
    )


def test_the_page_passes_on_only_the_options_of_the_chosen_format(researcher):
    researcher.upload(attempts("a 42", "b 41"))
    form = {"neutral": "true", "reverse-curriculum.stages": 3, "advantages.credit": "ms-grpo"}

    reply = researcher.send_form("export/", format="advantages", **form)
    refused = researcher.send_form(
        "export/", format="reverse-curriculum", **form | {"reverse-curriculum.stages": 1}
    )

    assert reply.url.endswith("/exports/advantages/?credit=ms-grpo")
    assert "Give 2 or more." in refused.text
