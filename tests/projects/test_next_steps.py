import html
import re

import pytest

from tests.support.prelabel_fixtures import server  # noqa: F401
from tests.support.records import numbered, rated


def links_in(page, label):
    part = re.search(rf'<(nav|section)[^>]*aria-label="{label}".*?</\1>', page.text, re.DOTALL)
    found = re.findall(r'<a [^>]*?href="([^"]*)"[^>]*>([^<]*)', part[0] if part else "")
    return {name.strip(): html.unescape(address) for address, name in found}


def next_steps(person):
    return links_in(person.page(), "Next step")


def next_step(person):
    return next(iter(next_steps(person)), None)


def cards(person):
    return re.findall(r"<h2>(.*?)</h2>", person.page().text)


def with_suggestions(records):
    return [r | {"suggestions": [{"source": "mine", "ratings": [1, 1, 1]}]} for r in records]


@pytest.mark.parametrize(
    ("role", "sections"),
    [
        ("annotator", ["Overview", "Guidelines", "My labels"]),
        ("reviewer", ["Overview", "Data", "Quality"]),
        ("researcher", ["Overview", "Data", "Models", "Quality", "Settings"]),
    ],
)
def test_each_role_sees_its_own_sections_and_can_open_every_page_in_them(hire, role, sections):
    person = hire("someone", role)

    shown = links_in(person.page(), "Project")

    assert list(shown) == sections
    for address in shown.values():
        first = person.browser.get(address)
        for each in {address, *links_in(first, "Section").values()}:
            page = person.browser.get(each)
            assert page.status_code == 200
            assert f'href="{each}" aria-current="page"' in page.text


def test_the_steps_lead_from_an_empty_project_to_an_export(admin, model, work):
    assert next_step(admin) == "Import traces"
    admin.upload(numbered(120))
    assert list(next_steps(admin)) == [
        "Add a model",
        "Label traces",
        "Set a target",
        "Invite people",
    ]

    fields = {"name": "local", "kind": "server", "model": "scripted", "url": model.url}
    added = admin.browser.post(next_steps(admin)["Add a model"], fields | {"concurrency": 4})
    work()
    assert "/projects/maths/prelabels/?method=judge" in admin.browser.get(added.url).text
    assert next_step(admin) == "Run the judge"
    assert "No model has rated 120 traces yet" in admin.page().text

    admin.order("judge", server="local")
    assert "1 job running" in admin.page("traces/").text
    assert next_step(admin) == "Set a target"
    work()
    admin.configure(target_error=0.1)
    assert next_step(admin) == "Label traces"


def test_a_judge_that_stopped_comes_first(admin, server, work):  # noqa: F811
    admin.upload(numbered(60))
    job = admin.order("judge", server=server, token_budget=1).json()["id"]
    work()

    assert next(iter(next_steps(admin).items())) == ("See why", f"/projects/maths/jobs/{job}/")


def test_only_an_admin_is_told_to_add_a_model(researcher):
    researcher.upload(numbered(3))

    assert next_step(researcher) == "Label traces"
    assert "Add a model" not in next_steps(researcher)


def test_imported_suggestions_stand_for_a_judge(admin):
    admin.upload(with_suggestions(numbered(120)))

    assert next_step(admin) == "Set a target"
    assert "Add a model" not in next_steps(admin)


def test_advice_on_setting_up_gives_way_once_people_are_labelling(admin):
    admin.upload(numbered(3))
    admin.label([1, 1, 1])

    assert list(next_steps(admin)) == ["Label traces", "Add a model", "Invite people", "Export"]


def test_an_overlap_that_one_person_cannot_fill_asks_for_more(researcher):
    researcher.configure(overlap=2)
    researcher.upload(numbered(3))
    researcher.label([1, 1, 1])

    assert next_step(researcher) == "Invite people"


def test_a_disagreement_is_reviewed_before_the_export(researcher, reviewer, annotator, colleague):
    researcher.configure(overlap=2)
    researcher.upload(numbered(1))
    annotator.label([1, 1, 1])
    colleague.next()
    assert (next_step(annotator), next_step(colleague)) == (None, "Label traces")
    colleague.label([-1])
    assert [next_step(each) for each in (researcher, reviewer, annotator)] == ["Review"] * 2 + [
        None
    ]

    reviewer.rule(researcher.project.traces.get().digest, [-1])

    assert next_steps(researcher) == {"Export the labels": "/projects/maths/export/"}
    assert "There is nothing for you to label now." in reviewer.page().text


def test_problems_with_no_steps_lead_to_generating_traces(researcher, annotator):
    researcher.upload([{"problem": "What is 2 + 2?", "answer": "4"}])

    assert (next_step(researcher), next_step(annotator)) == ("Generate traces", None)


def test_a_card_appears_only_when_it_has_something_to_say(researcher, annotator):
    researcher.upload(numbered(3))
    assert cards(researcher) == cards(annotator) == ["Traces labelled"]

    researcher.upload([rated([1, -1], [1, -1])])

    assert {"Agreement", "People", "First errors, by step"} <= set(cards(researcher))
    assert not {"Kinds of error", "Human time saved", "Jobs"} & set(cards(researcher))
