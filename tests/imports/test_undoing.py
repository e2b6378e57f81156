import pytest

from annotate.imports import importer, undo
from annotate.imports.replay import Replay
from annotate.models import Annotation, Gold, Import, JournalEntry, Problem, Suggestion
from annotate.review import cases
from tests.support.filled_project import a_version_in_use
from tests.support.images import as_url, picture
from tests.support.records import SLIP, golden, numbered, rated

pytestmark = pytest.mark.usefixtures("project")

JUDGED = {"suggestions": [{"source": "judge", "ratings": [1, -1, None]}]}


def undone(person, report, **body):
    reply = person.post(f"imports/{report['import']}/undo/", **body)
    assert reply.status_code == 200, reply.content
    return reply.json()


def problems(person, **filters):
    return [each["problem"] for each in person.find(**filters)]


def test_the_files_of_one_command_are_one_import(steplabel, researcher, write, tmp_path):
    first, second, third = numbered(3)
    researcher.upload([third])
    files = write([first], "a.jsonl"), write([second, third], "b.jsonl")
    number = steplabel("import", *files, "--project", "maths", "--json").json["import"]
    exported = steplabel("export", "--project", "maths", "--format", "traces", "--import", number)
    [listed, _] = researcher.get("imports/").json()["imports"]
    undoing = ("import", "--project", "maths", "--undo", number, "--json")

    planned = steplabel(*undoing, "--dry-run").json
    before = problems(researcher, **{"import": number})
    done = steplabel(*undoing).json

    assert (listed["import"], listed["files"]) == (number, ["a.jsonl", "b.jsonl"])
    assert len(exported.out.splitlines()) == len(before) == 3
    assert (planned["traces"], planned["shared"], planned["dry_run"]) == (2, 1, True)
    assert done == planned | {"dry_run": False}
    assert problems(researcher) == ["Problem 3"]


def test_an_import_that_the_project_lacks_is_named(steplabel, researcher):
    number = researcher.upload([SLIP])["import"]

    result = steplabel("import", "--project", "maths", "--undo", number + 1)

    assert result.status == 1
    assert f"no import {number + 1}. Its latest: {number} (API upload)" in result.err
    assert researcher.get("traces/", **{"import": number + 1}).status_code == 404
    assert steplabel("import", "--project", "maths").status == 2


def test_it_says_what_people_have_done_and_keeps_that(researcher, annotator, colleague):
    report = researcher.upload([each | JUDGED | {"answer": "wrong"} for each in numbered(4)])
    annotator.label([1, -1])
    begun = colleague.next()

    page = researcher.page(f"import/{report['import']}/undo/").content.decode()
    result = undone(researcher, report)

    assert "People have made 1 annotation of its traces (annotator 1)" in page
    assert "Undo it again later to remove what is left unlabelled of 1 open trace." in page
    assert (result["traces"], result["kept"], result["in_hand"]) == (2, 2, 1)
    assert colleague.submit(begun, [-1]).status_code == 201
    kept = researcher.export("traces")
    assert [each["label"]["ratings"] for each in kept] == [[1, -1, None], [-1, None, None]]
    assert [(each["answer"], each["suggestions"]) for each in kept] == [(None, [])] * 2
    assert researcher.sources() == {}


def test_undoing_again_removes_what_no_work_keeps_any_more(researcher, annotator):
    report = researcher.upload(numbered(2))
    annotator.next()
    undone(researcher, report)
    assert undone(researcher, report)["traces"] == 0
    annotator.leave_until_lease_expires()

    assert undone(researcher, report)["traces"] == 1

    assert not Problem.objects.exists()
    assert researcher.project.events.filter(action="import_undone").count() == 2


@pytest.mark.parametrize("undoes_first", [True, False])
def test_a_labelled_trace_takes_all_else_from_the_right_file(researcher, annotator, undoes_first):
    records = [
        each | {"id": n, "answer": "1", "split": "test"} for n, each in enumerate(numbered(3))
    ]
    wrong = [each | {"id": "x", "answer": "2", "split": "train"} for each in reversed(records)]
    report = researcher.upload(wrong)
    annotator.label([1, -1])

    if undoes_first:
        undone(researcher, report)
    researcher.upload(records)
    undone(researcher, report)

    traces = researcher.export("traces")
    assert [(t["id"], t["answer"], t["split"], t["meta"], "seen" in t) for t in traces] == [
        (n, "1", "test", {}, False) for n in range(3)
    ]
    assert [len(each["annotations"]) for each in traces] == [0, 0, 1]
    assert problems(researcher, status="unlabelled") == ["Problem 1", "Problem 2"]


@pytest.mark.parametrize("name", ["traces", "prm800k", "csv", "stepwise", "processbench"])
def test_an_export_that_came_back_does_not_double_a_vote(researcher, annotator, name):
    report = researcher.upload([SLIP])
    annotator.label([1, -1])
    researcher.upload(researcher.export_text(name), "labelled_by=people")

    undone(researcher, report)

    assert [len(each["annotations"] + each["history"]) for each in researcher.export("traces")] == [
        1
    ]


def test_what_people_changed_is_not_brought_back(researcher):
    [gold], (archived, renamed) = golden(1), numbered(2)
    records = [gold, archived, renamed | JUDGED]
    researcher.upload(records)
    report = researcher.upload(records)
    first, second, _ = (each["trace_id"] for each in researcher.find())
    researcher.unmark_gold(first)
    researcher.post("traces/actions/", action="archive", where={"trace": [second]})
    address = f"/api/v1/projects/maths/sources/{researcher.sources()['judge']['id']}/"
    researcher.api.patch(address, {"name": "mine"}, "application/json")
    before = researcher.export("traces")

    undone(researcher, report)

    assert researcher.export("traces") == before
    assert before[2]["suggestions"][0]["source"] == "mine"


def test_a_reviewers_split_and_ruling_stay(researcher):
    [other] = numbered(1)
    report = researcher.upload([SLIP, other])
    slip, ruled = (each["trace_id"] for each in researcher.find())
    new = researcher.post(f"traces/{slip}/split/", steps=[" ".join(SLIP["steps"])]).json()
    researcher.rule(ruled, [1, 1, 1])
    overruling = {"annotations": [{"annotator": "x", "ratings": [-1], "purpose": "ruling"}]}
    undone(researcher, researcher.upload([other | overruling]))

    undone(researcher, report)

    in_use = researcher.find()
    assert {each["trace_id"] for each in in_use} == {ruled, new["trace_id"]}
    assert [each["label"]["ratings"] for each in in_use if each["label"]] == [[1, 1, 1]]
    assert researcher.get(f"traces/{new['trace_id']}/").json()["answer"] is None


def test_the_queue_and_review_follow(researcher):
    researcher.upload([SLIP])
    report = researcher.upload([{"id": SLIP["id"]} | rated([-1], [1, -1], record={})])
    cases.refresh(researcher.project, [researcher.project.traces.get().pk])
    assert any(researcher.cases().values())
    assert problems(researcher, **{"import": report["import"]}) == [SLIP["problem"]]

    assert undone(researcher, report)["annotations"] == 2

    assert not any(researcher.cases().values())
    assert researcher.annotators() == {}
    assert problems(researcher, status="unlabelled") == [SLIP["problem"]]


def test_a_model_is_outdated_only_if_labels_that_it_learnt_have_gone(researcher):
    first, second = researcher.upload([rated([-1])]), researcher.upload([rated([-1])])
    version = a_version_in_use(researcher.project)

    assert undone(researcher, first)["annotations"] == 0
    assert version.outdated_since() is None
    undone(researcher, second)
    assert version.outdated_since()


def test_images_that_nothing_shows_go(researcher):
    red, blue = ({"images": [as_url(picture(colour))]} for colour in ("red", "blue"))
    researcher.upload([SLIP | {"steps": [{"text": "See."} | red]}])
    [shown] = researcher.project.images.all()

    undone(researcher, researcher.upload([SLIP | red, SLIP | blue]))

    assert list(researcher.project.images.all()) == [shown]


def test_an_undo_that_is_cut_off_goes_on_when_it_is_asked_for_again(researcher, monkeypatch):
    report = researcher.upload([rated([-1], record=each) for each in numbered(5)])
    monkeypatch.setattr(undo, "_PROBLEMS_A_PAGE", 2)
    with monkeypatch.context() as patch:
        patch.setattr(undo, "_follow_moves", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            undone(researcher, report)

    assert len(researcher.export("stepwise")) == 3
    assert "that was interrupted" in researcher.page("import/").content.decode()
    assert undone(researcher, report)["traces"] == 3
    assert researcher.get("imports/").json()["imports"][0]["state"] == "undone"
    assert not Problem.objects.exists()


def test_a_worker_does_what_the_page_has_no_time_for(researcher, work, monkeypatch):
    monkeypatch.setattr("annotate.views.undoing._SECONDS_ON_PAGE", -1)
    researcher.import_on_page([SLIP])
    work()
    number = researcher.jobs()[-1]["result"]["import"]

    researcher.send_form(f"import/{number}/undo/")
    assert "It is being undone" in researcher.page("import/").content.decode()
    work()

    assert researcher.find() == []


def between_batches(monkeypatch, act):
    """Act once, after an import has read its second record and before it stores that."""
    prepare, calls = importer.Importer.prepare, []

    def prepare_and_act(self, batch):
        calls.append(entries := prepare(self, batch))
        if len(calls) == 2:
            act(self.run)
        return entries

    monkeypatch.setattr(importer, "BATCH_RECORDS", 1)
    monkeypatch.setattr(importer.Importer, "prepare", prepare_and_act)


def test_an_import_that_is_undone_while_it_runs_stops(steplabel, researcher, write, monkeypatch):
    between_batches(monkeypatch, lambda run: undone(researcher, {"import": run.pk}))

    result = steplabel("import", write(numbered(3)), "--project", "maths")

    assert "has been undone" in result.err
    assert researcher.find() == []


def test_an_import_loses_no_label_to_an_undo_beside_it(researcher, monkeypatch):
    rows = [each | {"label": 1, "generator": "g"} for each in numbered(3)]
    wrong = researcher.upload(rows, "labelled_by=people")
    between_batches(monkeypatch, lambda _: undone(researcher, wrong))

    researcher.upload(rows, "labelled_by=people")

    assert [each["label"] for each in researcher.export("processbench")] == [1, 1, 1]


def test_a_waiting_prelabel_job_reaches_the_traces_that_stay(researcher, work):
    records = [each | {"steps": ["1 + 1 = 3"]} for each in numbered(3)]
    wrong = researcher.upload(records)
    researcher.upload(records[1:])
    job = researcher.order("arithmetic").json()["id"]

    undone(researcher, wrong)
    work()

    assert researcher.job(job)["state"] == "done"
    assert len(researcher.find(source="arithmetic")) == len(researcher.find()) == 2


def test_a_waiting_job_generates_for_the_problems_that_stay(researcher, admin, model, work):
    added = {"name": "local", "model": "scripted", "url": model.url}
    admin.api.post("/api/v1/servers/", added, "application/json")
    wrong = researcher.upload([{"problem": "Goes"}, {"problem": "Stays"}])
    researcher.upload([{"problem": "Stays"}])
    job = researcher.post("generate/", server="local", settings={"samples": 1}).json()["id"]

    assert undone(researcher, wrong)["problems_without_trace"] == 1
    work()

    assert (researcher.job(job)["state"], problems(researcher)) == ("done", ["Stays"])


def test_a_large_problem_is_undone_a_part_at_a_time(researcher, monkeypatch):
    samples = [SLIP | {"steps": [f"Way {n}"]} for n in range(9)]
    wrong = researcher.upload(samples)
    researcher.upload([samples[4] | {"id": "right", "answer": "1"}])
    monkeypatch.setattr(undo, "PAGE_CHARACTERS", 1)
    monkeypatch.setattr("annotate.imports.replay._DELETED_AT_ONCE", 3)

    undone(researcher, wrong)

    assert [(each["id"], each["answer"]) for each in researcher.export("traces")] == [
        ("right", "1")
    ]


def test_the_filter_reaches_the_pages_that_export_and_prelabel(researcher):
    researcher.upload(numbered(3))
    number = researcher.upload([SLIP])["import"]

    pages = [researcher.page(f"{to}/?import={number}") for to in ("traces", "export", "prelabels")]
    cost = researcher.order("arithmetic", where={"import": number}, dry_run=True).json()

    assert all(f"import={number}" in each.content.decode() for each in pages)
    assert (len(pages[0].context["rows"]), cost["traces"]) == (1, 1)
    preview = researcher.page(f"export/preview/?format=traces&import={number}")
    assert "1 row" in preview.content.decode()


def as_before_the_journal():
    JournalEntry.objects.all().delete()
    Import.objects.update(rules=None, sources=None)
    for table in (Annotation, Suggestion, Gold):
        table.objects.update(import_id=None)


def test_a_new_import_is_undone_on_top_of_older_data(researcher):
    bare = {"problem": "Alone", "id": 7}
    researcher.upload([rated([-1]) | JUDGED, SLIP | {"id": 2}, bare, SLIP | {"steps": ["Or so."]}])
    as_before_the_journal()
    before = researcher.export("traces")
    wrong = [rated([1, -1]) | {"answer": "1", "final_answer": "1"}, bare | {"answer": "2"}]
    report = researcher.upload(wrong)
    assert report["corrected"] == 1

    undone(researcher, report)

    assert researcher.export("traces") == before


def test_an_older_import_is_undone_only_if_all_that_it_held_was_its_own(researcher):
    first, second, third = (rated([-1], record=each) for each in numbered(3))
    reports = [researcher.upload(each) for each in ([first], [first, second], [third])]
    as_before_the_journal()

    refusals = [researcher.post(f"imports/{each['import']}/undo/") for each in reports[:2]]
    undone(researcher, reports[2])

    assert [each.status_code for each in refusals] == [409, 409]
    assert "did not record which file brought what" in refusals[0].json()["detail"]
    assert problems(researcher) == ["Problem 1", "Problem 2"]


def test_a_submission_that_meets_an_undo_is_asked_for_again(researcher, annotator, monkeypatch):
    wrong, assignment = researcher.upload([SLIP]), annotator.next()
    researcher.upload([SLIP])
    Import.objects.filter(pk=wrong["import"]).update(undone_at="2030-01-01T00:00Z")
    replay = Replay(researcher.project, [Problem.objects.get().pk])
    with monkeypatch.context() as patch:
        patch.setattr("annotate.gold.stages.lock", lambda _: replay.run())
        assert annotator.submit(assignment, [-1]).status_code == 503

    assert annotator.submit(assignment, [-1]).status_code == 201
