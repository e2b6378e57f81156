"""Someone who has the source code can tell neither gold nor the blind set from what they get."""

import random

import pytest
from django.db.models import F

from annotate.models import Problem, SiteSettings, Trace
from tests.support.records import golden, numbered, suggested
from training.splits import hashed_split

SHARE = 0.1


def guess_is_blind(reply):
    """The rule as anyone can work it out from a trace's id and text."""
    trace = reply["trace"]
    return int(trace["id"][:8], 16) < SHARE * 16**8 or hashed_split(trace["problem"]) != "train"


def work_through(person, count):
    replies = []
    for _ in range(count):
        replies.append(person.ask().json())
        person.submit(replies[-1]["assignment"], [1, -1])
    return replies


def gold_in(replies):
    return [each for each in replies if each["trace"]["problem"].startswith("Known")]


@pytest.fixture
def pool(researcher):
    random.seed(0)
    researcher.configure(blind_share=SHARE, gold_share=0.3, practice_traces=0, order="random")
    researcher.upload([suggested([1, -1], record=each) for each in golden(80) + numbered(300)])


def test_neither_ids_nor_text_predict_blindness_or_the_order_of_gold(pool, annotator):
    replies = work_through(annotator, 120)

    guessed = [not each["hints"] for each in replies if guess_is_blind(each)]
    assert len(guessed) > 15
    assert sum(guessed) / len(guessed) < 0.6
    ids = [each["trace"]["id"] for each in gold_in(replies)]
    assert len(ids) > 20
    for start in range(0, 32, 8):
        parts = [each[start:] for each in ids]
        assert parts not in (sorted(parts), sorted(parts, reverse=True))


def test_gold_obeys_the_rule_in_a_project_whose_blind_set_is_public(pool, annotator):
    Trace.objects.update(draw=F("digest"))
    for problem in Problem.objects.all():
        Problem.objects.filter(pk=problem.pk).update(split=hashed_split(problem.text))

    replies = work_through(annotator, 80)

    assert len(gold_in(replies)) > 15
    assert [not each["hints"] for each in replies] == list(map(guess_is_blind, replies))


def test_a_sites_projects_agree_on_a_problems_split_and_other_sites_do_not(admin, settings):
    def splits_in(slug):
        person = admin.in_new_project(slug)
        person.upload(numbered(60))
        return [each["split"] for each in person.export("traces")]

    first = splits_in("first")
    settings.SECRET_KEY = "another key"
    second = splits_in("second")
    SiteSettings.objects.all().delete()  # as on another site

    assert first == second != splits_in("third")
    assert set(first) == {"train", "validation", "test"}
