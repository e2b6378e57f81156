"""Trying another prompt on the labelled traces, and renaming and deleting sources."""

import pytest

from tests.support.forms import form_in, new_browser, open_form
from tests.support.records import numbered, planted, rated, several_planted, suggested

SOUND = [1, 1, 1]
LENIENT = "Be lenient. <problem>{problem}</problem> {steps}"
PASSED = "Step 1: correct\nStep 2: correct\nStep 3: correct"


@pytest.fixture
def sources(steplabel, project):
    return lambda *flags: steplabel("sources", "--project", project.slug, "--json", *flags)


@pytest.fixture
def labelled(researcher, model):
    """Four labelled traces and two others, and a judge that passes everything if asked to."""
    known = [rated([1, -1], record=each) for each in several_planted(2)]
    known += [rated(SOUND, record=planted(None, problem=f"Sound {n}")) for n in range(2)]
    researcher.upload(known + [planted(1, problem=f"New {n}") for n in range(2)])
    usual = model.script
    model.script = lambda asked, index: PASSED if "lenient" in asked.text else usual(asked, index)


def test_the_command_tries_a_prompt_on_the_labelled_traces(labelled, prelabel, sources, researcher):
    prelabel("judge")

    tried = prelabel("judge", "--set", f"prompt={LENIENT}", "--labelled-only")

    assert (tried.json["source"], tried.json["traces"]) == ("judge:scripted-2", 4)
    assert "judge:scripted is ahead by 100.0 points" in tried.err
    report = sources("--compare", "judge:scripted-2", "judge:scripted").json
    assert (report["difference"], len(report["changed"])) == (-100, 2)
    assert [(each["name"], each["a"]) for each in report["settings"]] == [("prompt", LENIENT)]
    assert not researcher.sources()["judge:scripted-2"]["shown"]
    assert prelabel("judge", "--set", f"prompt={LENIENT}").json["traces"] == 2
    assert researcher.sources()["judge:scripted-2"]["shown"]


def test_the_page_leads_from_an_edited_prompt_to_its_comparison(
    labelled, prelabel, server, researcher, work
):
    prelabel("judge")
    browser, before = new_browser("admin"), researcher.summary()["settings"]["judge_prompt"]
    source = researcher.sources()["judge:scripted"]["id"]
    address = f"/projects/maths/prelabels/?like_source={source}&labelled_only"
    edited = before.replace("Go through", "Be lenient, and go through").replace("\n", "\r\n")

    cost = open_form(browser, address, "Show the cost").send(judge_prompt=edited)
    started = form_in(cost, "Start the run").send()
    work()
    polled = browser.get(started.url, headers={"HX-Request": "true"})

    assert "4 traces for judge:scripted-2" in cost.text
    page = browser.get(polled["HX-Redirect"]).text
    assert "<del>Go </del><ins>Be lenient, and go </ins>through" in page
    assert "They differ on 2 of 4 traces" in page
    assert researcher.summary()["settings"]["judge_prompt"] == before


def test_a_run_on_the_labelled_traces_needs_some(trace, prelabel, researcher):
    assert "No trace has a label" in prelabel("judge", "--labelled-only").err
    assert researcher.order("arithmetic", labelled_only=True, automatic=True).status_code == 400
    assert researcher.sources() == {}


def test_a_renamed_source_goes_on_working_under_its_new_name(
    admin, annotator, prelabel, sources, steplabel, suggestions
):
    admin.upload([suggested([1, -1, None], record=each) for each in several_planted(2)])
    prelabel("judge")
    prelabel("consensus", "--set", "rollouts=machine-1")
    admin.project.training_settings = {"machine_labels": "judge:scripted"}
    admin.project.save(update_fields=["training_settings"])
    annotator.label([1, -1])
    in_hand = annotator.next()

    assert sources("--rename", "judge:scripted", "Prompt “1”").status == 0

    annotator.submit(in_hand, [1, -1])
    for trace in admin.export("traces"):
        seen = trace["annotations"][0]["suggested_by"]
        assert ("Prompt “1”" in seen, "judge:scripted" in seen) == (True, False)
    admin.upload([suggested([1, -1, None], record=planted(2, problem="Later"))])
    again, agreed = (
        prelabel("judge").json,
        prelabel("consensus", "--set", "rollouts=machine-1").json,
    )
    assert (again["source"], again["traces"]) == ("Prompt “1”", 1)
    assert (agreed["source"], agreed["suggested"]) == ("consensus", 1)
    (last,) = (each for each in suggestions()[-1] if each["source"] == "consensus")
    assert last["evidence"]["summary"].startswith("machine-1 and Prompt “1” both find")
    admin.project.refresh_from_db()
    assert admin.project.training_settings == {"machine_labels": "Prompt “1”"}


def test_an_audit_and_its_labels_follow_a_rename_and_keep_the_source(
    researcher, annotator, sources, steplabel
):
    researcher.upload([suggested(SOUND, record=each) for each in numbered(30)])
    accept = ("accept", "--project", "maths")
    steplabel(*accept, "--source", "machine-1", "--max-error", "0.3", "--audit", "10")
    sources("--rename", "machine-1", "theirs")
    assert "audit of it is under way" in sources("--delete", "theirs").err

    for _ in range(10):
        annotator.label(SOUND)
    steplabel(*accept, "--source", "theirs", "--max-error", "0.3", "--audit", "10")

    accepted = [each["accepted"] for each in researcher.export("traces") if each.get("accepted")]
    assert [each["source"] for each in accepted] == ["theirs"] * 20
    assert "Labels were accepted from it" in sources("--delete", "theirs").err
    steplabel(*accept, "--undo")
    assert "theirs" not in [each["name"] for each in sources("--delete", "theirs").json["sources"]]


def test_an_audit_of_the_combined_estimate_keeps_the_sources_behind_it(
    researcher, sources, steplabel
):
    records = numbered(31)
    researcher.upload([suggested(SOUND, record=each) for each in records[1:]])
    researcher.upload([rated(SOUND, record=suggested(SOUND, SOUND, record=records[0]))])
    sources()
    terms = ("--source", "combined", "--max-error", "0.3", "--audit", "10")
    assert steplabel("accept", "--project", "maths", *terms).status == 0

    assert "An audit of a combined estimate" in sources("--delete", "machine-1").err
    assert sources("--delete", "machine-2").status == 0


def test_a_name_must_be_free_and_a_stale_page_renames_nothing(researcher, sources):
    researcher.upload([suggested(SOUND, SOUND)])
    path = f"sources/{researcher.sources()['machine-1']['id']}/"
    address = f"/api/v1/projects/maths/{path}"
    stale = form_in(researcher.page(path), "Rename")

    for name in ("machine-2", "Combined", "human", " ", "a\nb", "x" * 201):
        reply = researcher.api.patch(address, {"name": name, "shown": False}, "application/json")
        assert reply.status_code in (400, 409), name
    assert researcher.api.patch(address, {"name": "theirs"}, "application/json").status_code == 204
    refused = stale.send(name="mine")

    assert (refused.status_code, 'value="mine"' in refused.text) == (409, True)
    assert {name: each["shown"] for name, each in researcher.sources().items()} == {
        "theirs": True,
        "machine-2": True,
    }


def test_a_source_is_deleted_only_while_nothing_rests_on_it(
    researcher, annotator, prelabel, sources, suggestions
):
    researcher.upload([suggested(SOUND, SOUND, SOUND, record=each) for each in numbered(2)])
    prelabel("consensus", "--set", "rollouts=machine-1", "--set", "judge=machine-2")
    ids = {name: each["id"] for name, each in researcher.sources().items()}

    assert "“consensus” is built on it" in sources("--delete", "machine-2").err
    form_in(researcher.page(f"sources/{ids['consensus']}/"), "Delete this source").send()
    address = "/api/v1/projects/maths/sources/{}/"
    assert researcher.api.delete(address.format(ids["machine-2"])).status_code == 204
    sources("--hide", "machine-3")
    in_hand = annotator.next()
    assert "Someone is labelling" in sources("--delete", "machine-1").err
    annotator.submit(in_hand, SOUND)
    refused = researcher.api.delete(address.format(ids["machine-1"]))
    sources("--delete", "machine-3")

    assert refused.status_code == 409
    assert "1 annotation had it in sight" in refused.json()["detail"]
    assert [[each["source"] for each in made] for made in suggestions()] == [["machine-1"]] * 2


def test_a_job_keeps_its_source_until_it_is_cancelled(researcher, trace, sources, work):
    job = researcher.order("arithmetic").json()["id"]
    assert f"Job {job} is using it" in sources("--delete", "arithmetic").err

    researcher.job(job, "cancel")
    sources("--delete", "arithmetic")
    researcher.job(job, "resume")
    work()

    assert "source has been deleted" in researcher.job(job)["cause"]
    assert researcher.page(f"jobs/{job}/").status_code == 200


def test_the_page_offers_any_two_sources_to_consensus(researcher, work, suggestions):
    researcher.upload([suggested(SOUND, SOUND, record=planted(None))])

    form_in(researcher.page("prelabels/?method=consensus"), "Start the run").send()
    work()

    (agreed,) = (each for each in suggestions()[0] if each["source"] == "consensus")
    assert agreed["evidence"]["summary"] == "machine-2 and machine-1 both find no error."
