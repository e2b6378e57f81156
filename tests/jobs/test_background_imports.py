"""Jobs as an import meets them: going on after a failure, cancelling and resuming."""

from datetime import timedelta

from django.core.files.storage import default_storage
from django.utils import timezone

from annotate.imports import importer, writer
from annotate.jobs import lifecycle, runner
from annotate.models import Job
from tests.support.records import SLIP, as_lines, numbered


def test_an_upload_is_a_job_that_goes_on_where_it_was_cut_off(researcher, work, monkeypatch):
    monkeypatch.setattr(importer, "BATCH_RECORDS", 2)
    monkeypatch.setattr(lifecycle, "FIRST_BACK_OFF_SECONDS", 0)
    content = "not JSON\n" + as_lines([SLIP, SLIP, *numbered(5)])
    store, stored = writer.store_suggestions, []

    def fail_once_in_the_third_batch(run, batch, report):
        stored.append(len(batch))
        if len(stored) == 3:
            raise MemoryError
        store(run, batch, report)

    monkeypatch.setattr(writer, "store_suggestions", fail_once_in_the_third_batch)
    researcher.import_on_page(content)
    assert researcher.summary()["traces"] == 0

    work()

    job = researcher.jobs()[-1]
    report = job["result"]
    assert (job["title"], job["state"], job["done"]) == ("Import a.jsonl", "done", len(content))
    assert (report["added"], report["duplicates"], report["rejected_count"]) == (6, 1, 1)
    assert stored == [2, 2, 2, 2, 1]
    assert researcher.export("traces")[0]["seen"][0]["count"] == 2
    assert not default_storage.exists(Job.objects.get(pk=job["id"]).arguments["path"])


def test_the_commands_queue_list_cancel_and_resume(steplabel, project, write, work):
    (job,) = steplabel(
        "import", write([SLIP]), "--project", project.slug, "--background", "--json"
    ).json["jobs"]

    assert f"{project.slug}: Import" in steplabel("jobs").out
    assert "cancelled" in steplabel("jobs", "--cancel", job).out
    work()
    assert not project.traces.exists()
    steplabel("jobs", "--resume", job)
    work()
    assert project.traces.count() == 1
    assert steplabel("worker", "--queues", "general,urgent").status == 2


def test_a_job_sleeps_only_while_many_people_are_labelling(researcher, annotator, monkeypatch):
    researcher.upload([{"problem": "P", "steps": ["S"]}])
    monkeypatch.setattr(runner, "_RATE_SECONDS", 0)
    monkeypatch.setattr(runner, "BUSY_RATE", dict.fromkeys(runner.BUSY_RATE, 1e-6))
    throttle = runner.Throttle("ranking")
    alone = throttle.delay(1.5)

    annotator.next()

    assert (alone, throttle.delay(1.5), throttle.delay(1.5)) == (0, 4.5, 0)


def test_a_job_that_waits_to_try_again_does_not_blame_the_workers(researcher):
    researcher.import_on_page(as_lines([SLIP]))
    job, now = Job.objects.get(), timezone.now()
    Job.objects.update(served_at=now - timedelta(minutes=5))

    job.batches.update(due_at=now + timedelta(minutes=2))
    assert "will be tried again in 1" in researcher.jobs()[0]["cause"]

    job.batches.update(due_at=now - timedelta(minutes=2))
    assert "No worker has taken it" in researcher.jobs()[0]["cause"]
