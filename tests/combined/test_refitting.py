import pytest

from annotate import tasks
from annotate.combined import inputs, refit
from annotate.models import TracePriority
from tests.support.records import SLIP, judged, rated, suggested, sums


@pytest.fixture
def combine(steplabel):
    return lambda *flags: steplabel(
        "prelabel", "--project", "maths", "--method", "combined", "--json", *flags
    )


def estimates(researcher):
    """Return each trace's combined suggestion, or None."""
    return [
        next((each for each in trace["suggestions"] if each["source"] == "combined"), None)
        for trace in researcher.export("traces")
    ]


def follow():
    tasks.run_periodic_tasks()
    tasks.drain("general", "ranking")


def test_with_no_labels_it_is_the_majority_and_claims_no_confidence(researcher, combine):
    researcher.upload([suggested([1, -1, 1], [1, -1, -1], [1, 1, 1]), SLIP | {"steps": ["Bare."]}])

    report = combine().json

    first, second = estimates(researcher)
    assert (first["ratings"], first.get("scores"), second) == ([1, -1, None], None, None)
    assert (report["suggested"], report["is_calibrated"]) == (1, False)
    assert TracePriority.objects.get().risk is None


def test_labels_show_which_source_to_follow(researcher, combine):
    records, truth = judged(100, labelled=60)
    researcher.upload(records)

    report = combine().json

    assert (report["labelled"], report["is_calibrated"]) == (60, True)
    assert report["weights"]["good"] > 0.7
    assert [each["ratings"] for each in estimates(researcher)[60:]] == truth[60:]
    assert all(0 < risk < 0.5 for risk in TracePriority.objects.values_list("risk", flat=True))


def test_a_traces_own_label_has_no_say_in_its_estimate(admin, steplabel):
    records, _ = judged(50, labelled=50)
    scores = []
    for slug, ratings in (("sound", [1, 1, 1]), ("flawed", [-1])):
        person = admin.in_new_project(slug)
        person.upload([rated(ratings, record=records[0]), *records[1:]])
        steplabel("prelabel", "--project", slug, "--method", "combined")
        scores.append([each["scores"] for each in estimates(person)])

    assert scores[0][0] == scores[1][0]
    assert scores[0][1:] != scores[1][1:]


def test_context_steps_are_passed_over(researcher, combine):
    steps = ["Call.", {"text": "Reply.", "kind": "observation"}, "Answer."]
    given = {"source": "theirs", "scores": [0.9, 0.1, 0.2]}
    researcher.upload([SLIP | {"steps": steps, "suggestions": [given]}])

    combine()

    assert estimates(researcher)[0]["ratings"] == [1, None, -1]
    assert TracePriority.objects.get().uncertain_step == 3


def test_the_scheduler_follows_each_kind_of_change(researcher, annotator, project):
    def estimate():
        assert refit.is_stale(project)
        follow()
        assert not refit.is_stale(project)
        return (estimates(researcher)[0] or {}).get("ratings")

    def hide(name):
        researcher.send_form(f"prelabels/{researcher.sources()[name]['id']}/", action="hide")

    researcher.upload([suggested([-1, 1, 1])])
    assert estimate() == [-1, None, None]
    researcher.configure(mode="every_step")
    assert estimate() == [-1, 1, 1]
    researcher.upload([suggested([-1, 1, 1], [1, 1, -1])])
    assert estimate() == [None, 1, None]
    hide("machine-1")
    assert estimate() == [1, 1, -1]
    annotator.label([1, 1, 1])
    estimate()
    assert refit.current(project).labelled == 1
    hide("machine-2")
    assert estimate() is None
    assert not TracePriority.objects.exists()
    assert refit.KIND not in [job["kind"] for job in researcher.jobs()]


def test_it_learns_from_people_only_and_knows_who_saw_a_suggestion(researcher, annotator, project):
    records, truth = judged(4, labelled=1)
    researcher.upload([*records[:3], records[3] | {"gold": {"first_errors": [None]}}])
    researcher.configure(practice_traces=0, gold_share=0)
    annotator.label(truth[1])

    labelled = sorted(inputs.labelled_traces(project).items())

    assert [(each.ratings, each.is_blind) for _, each in labelled] == [
        (truth[0], True),
        (truth[1], False),
    ]


def test_a_reward_model_has_no_say_on_the_labels_that_it_learnt(admin, steplabel, project):
    admin.upload(sums(30))
    steplabel("train", "--project", "maths", "--preset", "quick")
    steplabel("prelabel", "--project", "maths", "--method", "prm")

    weighed = project.traces.filter(pk__in=inputs.labelled_traces(project))

    held_out = project.traces.exclude(problem__split="train")
    assert project.suggestion_runs.get(method="prm").suggestions.count() == 30
    assert set(weighed) == set(held_out) != set()


def test_an_export_comes_back_without_its_estimates(admin, researcher, combine):
    researcher.upload([suggested([1, -1, None])])
    combine()
    exported, elsewhere = researcher.export_text("traces"), admin.in_new_project("elsewhere")

    reports = [person.upload(exported) for person in (researcher, elsewhere)]

    assert [report["warnings"] for report in reports] == [{}, {}]
    assert list(elsewhere.sources()) == ["machine-1"]
    follow()
    assert elsewhere.export_text("traces") == researcher.export_text("traces") == exported


def test_a_files_own_source_called_combined_is_kept_apart(researcher, combine):
    theirs = {"source": "combined", "ratings": [-1, None, None]}
    researcher.upload([suggested([1, 1, 1])])

    report = researcher.upload([SLIP | {"suggestions": [theirs]}])
    combine()

    assert "is stored as “combined (imported)”" in str(report["warnings"])
    assert researcher.sources()["combined (imported)"]["shown"] is False
    assert estimates(researcher)[0]["ratings"] == [1, 1, 1]


def test_the_api_refits_in_a_job_of_the_project(researcher):
    refused = researcher.order("combined")
    researcher.upload([suggested([1, -1, None])])
    tasks.run_periodic_tasks()

    job = researcher.order("combined").json()["id"]
    follow()

    assert "no sources to combine" in refused.json()["detail"]
    assert researcher.job(job)["result"]["suggested"] == 1
    assert "1 trace estimated" in researcher.page("jobs/").text
    assert researcher.order("combined", dry_run=True).json()["traces"] == 1
    assert "takes no limit" in researcher.order("combined", limit=1).json()["detail"]


@pytest.mark.parametrize("mode", ["first_error", "every_step"])
def test_two_real_judges_send_few_well_labelled_traces_to_review(
    researcher, combine, real_data, mode
):
    runs = real_data / "agents/agentprocessbench_hotpotqa.jsonl"
    researcher.configure(mode=mode)
    researcher.upload(runs.read_text())
    for judge in ("gpt52", "deepseek_v32"):
        judged_by = runs.with_stem(f"{runs.stem}_judge_{judge}")
        researcher.upload(judged_by.read_text(), f"source={judge}")

    assert combine().json["is_calibrated"]
    assert researcher.cases().get("disputed", 0) <= 0.05 * 250
