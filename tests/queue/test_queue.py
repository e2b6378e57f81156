import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier
from types import SimpleNamespace

import pytest
from django.db import IntegrityError, connection, transaction
from django.test.utils import CaptureQueriesContext

from annotate.accounts.access import assignment_for
from annotate.annotation import submission
from annotate.annotation.validation import WriteRequest
from annotate.models import Annotation, Assignment
from annotate.queue import queries
from tests.support.records import numbered, rated

SOUND = [1, 1, 1]


def problem_for(person):
    reply = person.ask()
    return (
        reply.json()["trace"]["problem"] if reply.status_code == 200 else reply["Steplabel-Queue"]
    )


def label_all(person):
    problems = []
    while (reply := person.ask()).status_code == 200:
        problems.append(reply.json()["trace"]["problem"])
        assert person.submit(reply.json()["assignment"], SOUND).status_code == 201
    return problems


def assignment_in(reply):
    return int(re.search(r'data-assignment="(\d+)"', reply.text)[1])


def all_at_once(action, people):
    barrier = Barrier(len(people))

    def act(person):
        barrier.wait()
        try:
            return action(person)
        finally:
            connection.close()

    with ThreadPoolExecutor(len(people)) as pool:
        return list(pool.map(act, people))


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("overlap", [1, 2])
def test_twenty_people_asking_at_once_fill_each_slot_exactly_once(hire, researcher, overlap):
    researcher.upload(numbered(6))
    researcher.configure(overlap=overlap)

    given = Counter(all_at_once(problem_for, [hire(f"person-{n}") for n in range(20)]))

    assert given.pop("held") == 20 - 6 * overlap
    assert list(given.values()) == [overlap] * 6


@pytest.mark.django_db(transaction=True)
def test_a_team_at_full_speed_labels_each_trace_exactly_overlap_times(hire, researcher):
    researcher.upload(numbered(30))
    researcher.configure(overlap=3)

    work = all_at_once(label_all, [hire(f"person-{n}") for n in range(8)])

    assert all(len(set(problems)) == len(problems) for problems in work)
    assert list(Counter(p for problems in work for p in problems).values()) == [3] * 30
    assert researcher.summary()["left"] == 0


@pytest.mark.django_db(transaction=True)
def test_one_person_in_many_tabs_gets_one_trace_and_stores_one_annotation(annotator, researcher):
    researcher.upload(numbered(10))

    [assignment] = set(all_at_once(lambda person: person.next(), [annotator] * 8))
    replies = all_at_once(lambda person: person.submit(assignment, SOUND), [annotator] * 8)

    assert sorted(reply.status_code for reply in replies) == [200] * 7 + [201]
    assert Annotation.objects.count() == 1


def test_the_database_itself_refuses_to_fill_a_slot_twice(annotator, colleague, researcher, trace):
    researcher.configure(overlap=2)
    annotator.next(), colleague.next()

    with pytest.raises(IntegrityError), transaction.atomic():
        Assignment.objects.update(slot=0)


def test_after_a_lease_is_lost_both_submissions_are_kept(annotator, colleague, trace):
    slow = annotator.next()
    annotator.leave_until_lease_expires()
    quick = colleague.next()

    replies = [colleague.submit(quick, [-1]), annotator.submit(slow, SOUND)]

    assert [reply.status_code for reply in replies] == [201, 201]
    standing = trace.annotations.filter(superseded_at=None).order_by("pk")
    assert [annotation.ratings for annotation in standing] == [[-1, None, None], SOUND]


def test_a_held_trace_is_said_to_be_held_and_is_given_out_on_expiry(annotator, colleague, trace):
    annotator.next()

    assert problem_for(colleague) == "held"
    assert "held by others" in colleague.page("label/").text

    annotator.leave_until_lease_expires()
    assert colleague.next() is not None


def test_a_draft_renews_the_lease(annotator, colleague, trace):
    assignment = annotator.next()
    annotator.leave_until_lease_expires()

    annotator.act(assignment, "draft", ratings=[1])

    assert colleague.next() is None


@pytest.mark.parametrize(("has_begun", "expected"), [(True, "Problem 1"), (False, "Problem 2")])
def test_a_lost_trace_comes_back_only_if_work_on_it_had_begun(
    annotator, colleague, researcher, has_begun, expected
):
    researcher.upload(numbered(2))
    assignment = annotator.next()
    if has_begun:
        annotator.act(assignment, "draft", ratings=[1])
    annotator.leave_until_lease_expires()
    assert problem_for(colleague) == "Problem 1"

    assert problem_for(annotator) == expected


def test_the_queue_says_why_there_is_nothing(annotator, colleague, researcher):
    researcher.upload([{"problem": "No steps", "steps": []}])
    assert problem_for(annotator) == "empty"

    researcher.upload(numbered(1))
    researcher.configure(overlap=2)
    annotator.label(SOUND)
    assert problem_for(annotator) == "done_for_you"

    colleague.label(SOUND)
    assert problem_for(annotator) == "finished"
    assert "work is finished" in annotator.page("label/").text


def test_a_skipped_trace_goes_to_others_and_never_back(annotator, colleague, trace):
    annotator.act(annotator.next(), "skip")

    assert annotator.next() is None
    assert colleague.next() is not None


def test_a_skip_can_be_taken_back(annotator, colleague, trace):
    assignment = annotator.next()
    annotator.act(assignment, "skip")

    annotator.act(assignment, "resume")

    assert colleague.next() is None
    assert annotator.submit(assignment, SOUND).status_code == 201


@pytest.mark.parametrize(("finish", "goes_on"), [("give_up", True), ("bad_problem", False)])
def test_giving_up_frees_the_slot_and_a_bad_problem_fills_it(
    annotator, colleague, trace, finish, goes_on
):
    annotator.label([1], finish=finish)

    assert annotator.next() is None
    assert (colleague.next() is not None) == goes_on


def test_a_trace_that_comes_back_behind_someone_still_reaches_them(
    annotator, colleague, researcher
):
    researcher.upload(numbered(3))
    first = annotator.label(SOUND)
    colleague.label(SOUND)

    annotator.act(first, "revise", finish="give_up")

    assert sorted(label_all(colleague)) == ["Problem 1", "Problem 3"]


def test_only_finished_imported_annotations_count_towards_the_overlap(annotator, researcher):
    whole, begun = numbered(2)
    researcher.upload([rated([1, -1], record=whole), rated([1], record=begun)])

    assert label_all(annotator) == ["Problem 2"]


def test_raising_the_overlap_reopens_traces_and_lowering_it_closes_them(
    annotator, colleague, researcher
):
    researcher.upload(numbered(3))
    label_all(annotator)

    assert researcher.configure(overlap=2)["left"] == 3
    assert (annotator.next(), problem_for(colleague)) == (None, "Problem 1")
    assert researcher.configure(overlap=1)["left"] == 0


def test_the_order_is_as_imported_or_random(annotator, colleague, researcher):
    in_file = [record["problem"] for record in numbered(20)]
    researcher.upload(numbered(20))
    researcher.configure(overlap=2)
    assert label_all(annotator) == in_file

    researcher.configure(order="random")

    shuffled = label_all(colleague)
    assert shuffled != in_file
    assert sorted(shuffled) == sorted(in_file)


def test_a_trace_fetched_ahead_goes_to_someone_else_only_when_nothing_is_free(
    annotator, colleague, researcher
):
    researcher.upload(numbered(3))
    current = annotator.next()
    ahead = assignment_in(annotator.fetch_on_screen([current]))

    assert label_all(colleague) == ["Problem 3", "Problem 2"]
    assert annotator.fetch_on_screen([current, ahead])["Steplabel-Lost"] == str(ahead)


def test_a_trace_fetched_ahead_is_safe_once_it_is_shown(annotator, colleague, researcher):
    researcher.upload(numbered(2))
    current = annotator.next()
    ahead = assignment_in(annotator.fetch_on_screen([current]))
    annotator.submit(current, SOUND)
    annotator.leave_until_lease_expires()

    annotator.fetch_on_screen([ahead])

    assert problem_for(colleague) == "held"


def test_a_trace_fetched_ahead_but_never_shown_can_come_back(annotator, colleague, researcher):
    researcher.upload(numbered(2))
    annotator.fetch_on_screen([annotator.next()])
    colleague.act(colleague.next(), "skip")

    assert label_all(annotator) == ["Problem 1", "Problem 2"]


def test_one_person_cannot_hold_the_whole_queue(annotator, researcher):
    researcher.upload(numbered(15))
    held = []

    while (reply := annotator.fetch_on_screen(held, prefetch=False)).status_code == 200:
        held.append(assignment_in(reply))

    assert (len(held), reply.status_code) == (10, 409)


def test_the_queue_and_the_counts_read_no_trace_text(annotator, researcher, monkeypatch):
    monkeypatch.setattr("annotate.queue.policy.random.random", lambda: 0.0)  # gold's turn
    researcher.upload(numbered(2))
    annotator.label(SOUND)

    with CaptureQueriesContext(connection) as queries:
        (
            annotator.next(),
            researcher.page(),
            researcher.browser.get("/"),
            annotator.page("label/tally/"),
        )

    reads_text = re.compile(
        r'annotate_tracetext|"annotate_problem"|\bproblem\.|\bp\.(?!split|id)'
    ).search
    [the_leased_trace] = [query["sql"] for query in queries if reads_text(query["sql"])]
    assert "WHERE t.id =" in the_leased_trace


def test_a_submission_that_crosses_a_change_of_overlap_counts_by_the_new_one(
    annotator, researcher, trace
):
    loaded_before = assignment_for(annotator.user, annotator.next())
    researcher.configure(overlap=2)

    submission.submit(loaded_before, WriteRequest(SOUND))

    assert researcher.summary()["left"] == 1


def test_a_trace_fetched_ahead_can_be_submitted_in_the_mode_that_it_came_in(annotator, researcher):
    researcher.upload(numbered(2))
    current = annotator.next()
    ahead = assignment_in(annotator.fetch_on_screen([current]))
    researcher.configure(mode="every_step")

    annotator.fetch_on_screen([current, ahead])

    assert annotator.submit(ahead, [-1]).status_code == 201


@pytest.mark.django_db(transaction=True)
def test_starting_a_traces_clock_never_undoes_its_skip(annotator, researcher):
    researcher.upload(numbered(45))
    current = annotator.next()

    for _ in range(20):
        ahead = assignment_in(annotator.fetch_on_screen([current]))
        show, skip = (
            partial(annotator.fetch_on_screen, [current, ahead]),
            partial(annotator.act, ahead, "skip"),
        )
        all_at_once(lambda action: action(), [show, skip])

        assert Assignment.objects.get(pk=ahead).state == "skipped"


def test_a_round_of_work_takes_a_fixed_number_of_queries(
    annotator, researcher, django_assert_max_num_queries
):
    researcher.configure(gold_share=0)  # a round that looks for gold, by chance, takes more
    researcher.upload(numbered(50))
    annotator.label(SOUND)

    with django_assert_max_num_queries(30):
        annotator.label(SOUND)


def test_a_trace_that_comes_back_behind_many_in_hand_waits_only_a_moment(
    researcher, hire, monkeypatch
):
    clock = SimpleNamespace(now=1.0)
    monkeypatch.setattr(queries, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(queries, "_shortcuts", {})
    monkeypatch.setattr(queries, "_IS_LONG_WALK", queries._IS_LONG_WALK.replace(" 100", " 1"))
    records = numbered(5)
    researcher.upload(records)
    first, second, third, fourth, fifth = (hire(name) for name in "abcde")
    held = first.next()
    second.next()
    clock.now += 1
    third.next()

    first.act(held, "skip")

    assert problem_for(fourth) == records[3]["problem"]
    clock.now += 1
    assert problem_for(fifth) == records[0]["problem"]
