import pandas
import pytest

from steplabel.client import Client, JobError, SteplabelError
from tests.support.model_server import Refusal
from tests.support.records import SLIP, numbered, rated, suggested


@pytest.mark.once
def test_a_notebook_imports_follows_jobs_and_exports(site, model, tmp_path, write):
    site.start()
    api = site.add_user("lead", "--admin")
    server = api.add_server(model="scripted", url=model.url)
    with Client(site.url, api.headers["Authorization"].split()[1]) as client:
        with pytest.raises(SteplabelError, match="not in a project"):
            client.project("algebra")
        project = client.project("algebra", create=True)

        with pytest.warns(UserWarning, match="Line 2: The problem is empty"):
            report = project.import_file(write([rated([1, -1]), {"problem": " "}]))
        frame = pandas.DataFrame(numbered(60)).rename(columns={"problem": "q_text"})
        project.import_records(frame, map={"problem": "q_text"}, split="test")
        project.prelabel("arithmetic", where={"meta": SLIP["meta"]}).wait()
        [checked] = [each for each in project.sources() if each["name"] == "arithmetic"]
        made = project.generate(server, samples=2, limit=1).wait(quiet=True)
        project.snapshot("v1", "huggingface").wait()

        assert (report["added"], checked["suggested"], made["added"]) == (1, 1, 1)
        project.import_records([suggested([1, 1, 1])])
        assert {"arithmetic", "machine-1"} <= {each["name"] for each in project.sources()}
        assert len(project.compare_sources("arithmetic", "machine-1")["changed"]) == 1
        assert len(list(project.traces(split="test", search="problem"))) == 60
        assert [row["labels"] for row in project.export("stepwise")] == [[True, False]]
        assert project.export_report("stepwise")["losses"] == {"unrated steps left out": 1}
        assert "15 × 4 = 50" in project.download("csv", tmp_path / "steps.csv").read_text()
        assert (project.download_snapshot("v1", tmp_path / "set") / "README.md").exists()
        with pytest.raises(SteplabelError, match="not an export format"):
            project.download("xml", tmp_path / "steps.csv")
        assert (tmp_path / "steps.csv").exists()

        sent = project.assign("lead", where={"split": "test"}, name="Held out")
        assert [(each["name"], each["waiting"]) for each in project.batches()] == [("Held out", 60)]
        assert project.take_back(sent["batch"]) == sent["sent"] == 60

        assert project.act("archive", where={"split": "test", "search": "problem"}) == 60

        model.refuse = lambda asked: Refusal(401, "Wrong key.")
        with pytest.raises(JobError, match="ended as failed") as failed:
            project.generate(server, seed=1, limit=1).wait()
        model.refuse = lambda asked: None
        assert failed.value.job.resume().wait()["duplicates"] == 4

        wrong = project.import_records([{"problem": "Wrong", "steps": ["Answer: 1"]}])["import"]
        [trace] = project.traces(import_=wrong)
        assert project.correct_reference(trace["trace_id"], answer=1)["outcome"] == "right"
        assert project.undo_import(wrong, dry_run=True)["traces"] == 1
        assert project.undo_import(wrong)["traces"] == 1
        assert project.imports()[0]["state"] == "undone"

    site.kill()
    with pytest.raises(SteplabelError, match=r"connection to .* failed"):
        Client(site.url, "token").projects()
