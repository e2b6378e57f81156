"""A submission's reply can carry the next trace."""

from annotate.errors import TryAgainError
from annotate.models import Annotation, Assignment
from annotate.queue import leases
from tests.support.records import numbered


def submit(person, assignment, asks="true", ratings=(-1,)):
    url = f"/api/v1/assignments/{assignment}/submit/?next={asks}"
    return person.api.post(url, {"ratings": ratings}, content_type="application/json")


def test_the_receipt_holds_what_next_would_give_and_then_why_nothing_is_free(researcher, annotator):
    researcher.upload(numbered(2))

    following = submit(annotator, annotator.next()).json()["next"]
    assert following == annotator.ask().json()

    last = submit(annotator, following["assignment"]).json()
    assert (last["queue"], "next" in last) == ("finished", False)


def test_a_repeat_stores_and_leases_nothing_more(researcher, annotator):
    researcher.upload(numbered(3))
    assignment = annotator.next()

    first, again = submit(annotator, assignment), submit(annotator, assignment)

    assert (first.status_code, again.status_code) == (201, 200)
    assert first.json() == again.json()
    assert (Annotation.objects.count(), Assignment.objects.count()) == (1, 2)


def test_nothing_is_leased_unless_asked_for_and_stored(researcher, annotator):
    researcher.upload(numbered(3))
    assignment = annotator.next()

    assert submit(annotator, assignment, asks="perhaps").status_code == 400
    assert submit(annotator, assignment, ratings=[1]).status_code == 400
    assert not Annotation.objects.exists()
    assert "next" not in submit(annotator, assignment, asks="false").json()
    assert Assignment.objects.count() == 1


def test_a_failure_to_lease_keeps_the_annotation(researcher, annotator, monkeypatch):
    def refuse(*_):
        raise TryAgainError("Try again.")

    researcher.upload(numbered(2))
    assignment = annotator.next()
    with monkeypatch.context() as patched:
        patched.setattr(leases, "next_assignment", refuse)
        assert submit(annotator, assignment).status_code == 503

    again = submit(annotator, assignment)

    assert (again.status_code, again.json()["next"]["state"]) == (200, "open")
    assert Annotation.objects.count() == 1
