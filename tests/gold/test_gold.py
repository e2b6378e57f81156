import random
import re
from datetime import timedelta

import pytest
from django.utils import timezone

from annotate.gold import scoring
from annotate.models import Annotation
from inference.comparison import Share
from tests.support.records import (
    SLIP,
    golden,
    numbered,
    position,
    prm800k_line,
    rated,
    suggested,
    sums,
)
from training.label_stats.screening import is_surely_below

RIGHT, WRONG = [1, -1], [1, 1, 1]


def problem_of(person):
    return person.ask().json()["trace"]["problem"]


def why_nothing(person):
    reply = person.ask()
    assert reply.status_code == 204
    return reply["Steplabel-Queue"]


@pytest.fixture
def all_gold(researcher):
    """Eight gold traces that take every turn, and ordinary ones for when they run out."""
    researcher.configure(gold_share=1, practice_traces=0)
    researcher.upload(golden(8) + numbered(10))


def test_a_newcomer_practises_with_feedback_and_then_works(researcher, annotator):
    researcher.configure(practice_traces=2, gold_share=0)
    researcher.upload(golden(4) + numbered(1))

    first = annotator.ask().json()
    missed = annotator.submit(first["assignment"], WRONG).json()
    met = annotator.submit(annotator.next(), RIGHT).json()

    key = {"first_errors": [2], "explanation": "Step 2 is a blunder."}
    assert first["exercise"] == {"kind": "practice", "number": 1, "of": 2}
    assert "feedback" not in first
    assert missed["feedback"] == {"answer": {"is_right": False, "key": key}}
    assert met["feedback"]["answer"]["is_right"]
    assert annotator.act(first["assignment"], "revise", ratings=RIGHT).status_code == 409
    assert problem_of(annotator) == "Problem 1"
    assert researcher.annotators()["annotator"]["gold"] == {"count": 0, "of": 0}


def test_the_qualification_test_has_a_mark_and_a_number_of_tries(researcher, annotator, colleague):
    researcher.configure(practice_traces=0, test_traces=2, test_tries=2, pass_mark=1, gold_share=0)
    researcher.upload(golden(6) + numbered(1))

    for ratings in (RIGHT, WRONG, RIGHT):
        annotator.label(ratings)
    annotator.act(annotator.next(), "skip")
    receipts = [colleague.submit(colleague.next(), RIGHT).json() for _ in range(2)]

    assert why_nothing(annotator) == "failed_test"
    assert "feedback" not in receipts[0]
    assert receipts[1]["feedback"] == {
        "test": {"right": 2, "of": 2, "passed": True, "tries_left": 2}
    }
    assert problem_of(colleague) == "Problem 1"
    assert "annotator failed the qualification test" in researcher.page().text
    assert researcher.supervise("annotator", "retest").json()["stage"] == "test"
    annotator.label(RIGHT), annotator.label(RIGHT)
    assert researcher.annotators()["annotator"]["stage"] == "working"


def test_a_second_try_waits_for_enough_new_gold(researcher, annotator):
    researcher.configure(test_traces=2)
    researcher.upload(golden(2) + numbered(1))
    annotator.label(WRONG), annotator.label(WRONG)

    assert why_nothing(annotator) == "no_test"
    assert "would take 4 gold traces. There are 2." in researcher.page().text
    researcher.upload(golden(2, start=2))
    assert annotator.ask().json()["exercise"] == {"kind": "test", "number": 1, "of": 2}


def test_no_one_gets_the_same_gold_twice_and_work_goes_on_without(researcher, annotator, all_gold):
    problems = []
    for _ in range(10):
        problems.append(problem_of(annotator))
        annotator.label(RIGHT)

    assert sorted(problems) == [f"Known {n}" for n in range(8)] + ["Problem 1", "Problem 2"]
    assert "Gold has run out for annotator" in researcher.page().text
    assert problem_of(researcher) == "Problem 3"


def test_gold_is_about_its_share_of_the_work(researcher, annotator):
    researcher.configure(gold_share=0.25, practice_traces=0)
    researcher.upload(golden(40) + numbered(80))
    random.seed(1)

    for _ in range(80):
        annotator.label(RIGHT)

    assert 10 <= researcher.annotators()["annotator"]["gold"]["of"] <= 30


def test_nothing_that_an_annotator_sees_tells_gold_from_other_work(researcher, annotator):
    hint = {"source": "my-prm", "scores": [0.9, 0.1, 0.5]}
    own_hint = {"source": "only-on-gold", "ratings": [1, -1]}
    (known,) = golden(1, suggestions=[hint, own_hint], split="test")
    others = [
        known | {"problem": f"Known {n}", "gold": None, "suggestions": [hint], "split": "train"}
        for n in (1, 2, 3)
    ]
    researcher.configure(gold_share=1, practice_traces=0, blind_share=1e-9)
    researcher.upload([known, *others])

    def experience():
        left, reply = annotator.summary()["left"], annotator.ask().json()
        number, sheet = reply["assignment"], annotator.fetch_on_screen([], prefetch=False).text
        receipt = annotator.submit(number, WRONG)
        seen = [
            reply,
            sheet,
            receipt.json(),
            annotator.api.get(f"/api/v1/assignments/{number}/").json(),
            annotator.page(f"label/{number}/feedback/").url,
            annotator.act(number, "revise", ratings=RIGHT).json(),
        ]
        text = re.sub(r"[0-9a-f]{16}|Known \d|assignment\W+\d+", "", str(seen))
        return reply["trace"]["problem"], text, left - annotator.summary()["left"]

    (first, *on_gold), (second, *on_ordinary) = experience(), experience()

    assert (first, second) == ("Known 0", "Known 1")
    assert on_gold == on_ordinary
    assert "my-prm" in on_gold[0]


def test_gold_fetched_ahead_is_kept_like_any_trace(annotator, all_gold):
    shown = annotator.next()
    ahead = int(re.search(r'data-assignment="(\d+)"', annotator.fetch_on_screen([shown]).text)[1])
    annotator.submit(shown, RIGHT)

    assert annotator.fetch_on_screen([ahead])["Steplabel-Lost"] == ""
    assert annotator.next() == ahead


def test_a_wrong_answer_autosaved_five_times_is_one_miss(researcher, annotator, all_gold):
    assignment = annotator.next()
    for _ in range(5):
        annotator.act(assignment, "draft", ratings=WRONG)
    annotator.submit(assignment, WRONG), annotator.submit(assignment, WRONG)

    assert researcher.annotators()["annotator"]["gold"] == {"count": 0, "of": 1}


def test_someone_surely_below_the_mark_is_paused_and_reviewed(researcher, annotator):
    researcher.configure(gold_share=0, practice_traces=0)
    researcher.upload(golden(8) + numbered(5))
    first, _ = annotator.label(WRONG), annotator.label(WRONG)
    researcher.configure(gold_share=1)

    annotator.label(WRONG), annotator.label(WRONG)
    assert annotator.ask().status_code == 200
    annotator.label(WRONG)

    assert why_nothing(annotator) == "paused"
    assert annotator.act(first, "revise", ratings=RIGHT).status_code == 409
    assert "Your work here is paused" in annotator.page().text
    assert researcher.cases() == {"paused": 2}
    assert "annotator is paused" in researcher.page().text
    researcher.supervise("annotator", "resume")
    annotator.label(WRONG)
    assert researcher.cases() == {}
    assert annotator.ask().status_code == 200


def test_checking_after_every_try_rarely_pauses_someone_who_is_at_the_mark():
    draw = random.Random(0)
    # The fewest right answers that are not surely too few, after each number of tries.
    enough, least = [], 0
    for tries in range(1, 201):
        while is_surely_below(least, tries, 0.75):
            least += 1
        enough.append(least)

    def is_ever_paused(accuracy):
        right = 0
        return any((right := right + (draw.random() < accuracy)) < least for least in enough)

    assert sum(is_ever_paused(0.75) for _ in range(2000)) <= 100
    assert sum(is_ever_paused(0.5) for _ in range(200)) == 200


def test_gold_that_most_people_miss_is_flagged_until_its_key_is_saved(researcher, hire):
    researcher.configure(gold_share=1, practice_traces=0)
    researcher.upload(golden(1) + numbered(5))
    for name, ratings in (("a", RIGHT), ("b", [1, 1, -1]), ("c", [1, 1, -1])):
        hire(name).label(ratings)

    (flagged,) = researcher.get("gold/").json()["gold"]
    assert (flagged["is_flagged"], flagged["misses"]) == (True, {"first error at step 3": 2})
    assert researcher.annotators()["b"]["gold"]["of"] == 0
    assert problem_of(hire("d")) == "Problem 1"

    researcher.mark_gold(flagged["trace_id"], 3, 2)

    (mended,) = researcher.get("gold/").json()["gold"]
    assert (mended["is_flagged"], mended["key"]) == (False, {"first_errors": [2, 3]})
    assert researcher.annotators()["b"]["gold"] == {"count": 1, "of": 1}


def test_marking_gold_takes_a_trace_out_of_the_queue_and_the_data_sets(reviewer, researcher, trace):
    assert reviewer.mark_gold(trace.digest, 1, explanation="15 × 4 is 60.").status_code == 200

    (record,) = researcher.export("traces")
    assert record["gold"] == {"first_errors": [1], "explanation": "15 × 4 is 60."}
    assert record["label"]["ratings"] == [-1, None, None]
    assert researcher.next() is None
    assert researcher.export("stepwise") == []
    assert len(researcher.export("stepwise", "status=gold")) == 1
    assert list(researcher.get("exports/stepwise/report/").json()["losses"].values()) == [1]
    assert reviewer.unmark_gold(trace.digest).status_code == 204
    assert len(researcher.export("stepwise")) == 1


@pytest.mark.parametrize(
    ("errors", "cause"), [((), "not empty"), ((4,), "steps are 1 to 3"), ((0,), "step 0")]
)
def test_a_key_that_cannot_be_is_refused(reviewer, trace, errors, cause):
    reply = reviewer.mark_gold(trace.digest, *errors)

    assert (reply.status_code, reviewer.get("gold/").json()["total"]) == (400, 0)
    assert cause in reply.json()["detail"]


def test_a_labelled_file_imports_as_gold(steplabel, write, researcher):
    note = {"step": 1, "comment": "It is 60."}
    explained = SLIP | {"annotations": [{"ratings": [-1], "notes": [note]}]}
    tied = rated([-1], [1, 1, 1], record=numbered(1)[0])
    sound = prm800k_line([position(("2 + 2 = 4", 1))])

    result = steplabel("import", write([explained, tied, sound]), "--project", "maths", "--gold")

    assert [each.get("gold") for each in researcher.export("traces")] == [
        {"first_errors": [1], "explanation": "It is 60."},
        None,
        {"first_errors": [None]},
    ]
    assert "not as gold" in result.err


def test_prm800k_says_which_lines_were_screening_and_quality_control(researcher, annotator):
    researcher.configure(practice_traces=1, test_traces=1, gold_share=1)
    researcher.upload(golden(3) + numbered(1))
    for _ in range(4):
        annotator.label(RIGHT)

    fields = ("is_initial_screening_question", "is_quality_control_question", "generation")
    assert [[line[name] for name in fields] for line in researcher.export("prm800k")] == [
        [True, False, -1],
        [True, False, -1],
        [False, True, 0],
        [False, False, 0],
    ]


def test_gold_is_scored_by_the_model_but_not_learnt_from(admin, annotator, work):
    known = [rated([1, -1], record=each) for each in golden(3, split="train")]
    admin.upload(sums(60) + known + [each | {"split": "train"} for each in sums(2, 100, False)])
    admin.configure(gold_share=1, practice_traces=0, order="uncertain", focus=True)
    admin.train(), work()
    admin.models("1/promote/"), work()

    rated_steps = sum(len(each["annotations"][0]["ratings"]) for each in sums(60))
    assert admin.models()["versions"][0]["steps_labelled"] == rated_steps
    reply = annotator.ask().json()
    assert reply["trace"]["problem"].startswith("Known")
    assert reply["hints"].keys() >= {"confidence", "why", "look_at", "focus"}


def test_asking_ahead_again_draws_nothing_anew(researcher, annotator):
    researcher.configure(gold_share=0.5, practice_traces=0, order="random", blind_share=0.5)
    researcher.upload(golden(8) + numbered(20))
    shown = annotator.next()

    (ahead,) = {annotator.fetch_on_screen([shown]).text for _ in range(12)}
    annotator.submit(shown, RIGHT)

    assert f'data-assignment="{annotator.next()}"' in ahead


def test_revising_does_not_move_the_score_that_an_annotator_is_told(
    researcher, annotator, all_gold
):
    tries = [annotator.label(ratings) for ratings in (RIGHT, RIGHT, RIGHT, RIGHT, WRONG)]
    Annotation.objects.update(made_at=timezone.now() - timedelta(hours=1))
    told = scoring.own_score(researcher.project.annotators.get())

    annotator.act(tries[-1], "revise", ratings=RIGHT), annotator.label(RIGHT)

    assert told == scoring.own_score(researcher.project.annotators.get()) == Share(4, 5)
    assert researcher.annotators()["annotator"]["gold"] == {"count": 6, "of": 6}


@pytest.mark.parametrize(("test_traces", "stage"), [(0, "paused"), (3, "failed")])
def test_careless_people_do_not_shield_each_other(researcher, hire, all_gold, test_traces, stage):
    researcher.configure(test_traces=test_traces, test_tries=1)
    team = [hire(name) for name in "abc"]

    for _ in range(5):
        for person in team:
            if assignment := person.next():
                person.submit(assignment, WRONG)

    assert [each["stage"] for each in researcher.annotators().values()] == [stage] * 3


def test_gold_keeps_its_steps_and_a_label_that_meets_its_key(reviewer, annotator, trace):
    assignment = annotator.label([0, -1])
    reviewer.mark_gold(trace.digest, 2)

    assert annotator.act(assignment, "revise", ratings=WRONG).status_code == 409
    assert (
        reviewer.post(f"traces/{trace.digest}/split/", steps=[" ".join(SLIP["steps"])]).status_code
        == 409
    )
    reviewer.supervise("annotator", "set_aside")
    assert reviewer.find()[0]["label"]["ratings"] == [0, -1, None]


def test_a_nul_in_a_form_or_a_query_is_refused_by_name(researcher, trace):
    address = f"/projects/maths/gold/{trace.digest}/"
    form = researcher.browser.post(
        address, "first_error=1&explanation=a%00", "application/x-www-form-urlencoded"
    )
    query = researcher.get("acceptances/estimate/", source="\0")

    assert (form.status_code, query.status_code) == (400, 400)
    assert query.json()["detail"] == "There is a NUL character in source."


def test_gold_shows_no_suggestions_where_the_estimate_is_hidden(researcher, annotator, steplabel):
    researcher.configure(gold_share=1, practice_traces=0, show_references=False)
    researcher.upload([suggested([1, -1], record=each) for each in [*numbered(1), *golden(1)]])
    steplabel("prelabel", "--project", "maths", "--method", "combined")
    researcher.send_form(f"prelabels/{researcher.sources()['combined']['id']}/", action="hide")

    submitted = [annotator.label(RIGHT) for _ in range(2)]

    replies = [annotator.api.get(f"/api/v1/assignments/{each}/").json() for each in submitted]
    assert [each["trace"]["problem"] for each in replies] == ["Known 0", "Problem 1"]
    assert [each["hints"] for each in replies] == [{}, {}]


def test_researchers_are_told_of_gold_that_lacks_the_queues_suggestions(researcher):
    hinted = [suggested([1, -1], record=each) for each in [*numbered(3), *golden(1)]]
    researcher.upload(hinted)
    assert "are missing" not in researcher.page().text

    researcher.upload(golden(2, start=1))

    assert "Suggestions by machine-1 are missing on 2 gold traces" in researcher.page().text


@pytest.mark.parametrize(
    ("ratings", "first_errors", "is_right"),
    [
        ([None, -1, None], [2], True),
        ([None, 1, None], [2], False),
        ([None, 1, None], [3], True),
        ([None, 1, None], [2, None], True),
        ([None, -1, None], [3], False),
        ([None, -1, None], [None], False),
        ([None, -1, None], [1], None),
    ],
)
def test_one_rating_in_focus_is_held_against_the_key_as_far_as_it_goes(
    ratings, first_errors, is_right
):
    error = 2 if -1 in ratings else None

    assert (
        scoring.matches_key(
            first_errors, Annotation(finish="partial", ratings=ratings, first_error=error)
        )
        is is_right
    )
