from datetime import timedelta

from django.apps import apps
from django.utils import timezone

from annotate.accounts import members
from annotate.models import Project
from tests.support.records import golden, numbered, sums


def test_deleting_asks_for_the_name_closes_the_project_and_can_be_undone(
    admin, annotator, researcher, trace, steplabel, client
):
    researcher.configure(name="Round one")
    assignment, job = annotator.next(), researcher.order("arithmetic").json()["id"]
    invitation = members.invite(admin.user, admin.project, "annotator")
    before = researcher.export_text("traces")

    assert admin.post("delete/", name="maths").status_code == 400
    assert admin.send_form("delete/", name="Round one").url == "/"

    replies = [
        admin.page(),
        annotator.ask(),
        annotator.submit(assignment, [-1]),
        researcher.job(job, "resume"),
        client.get(f"/join/{invitation}/"),
    ]
    assert {reply.status_code for reply in replies} == {404}
    assert "Round one" not in annotator.browser.get("/").text
    assert "Bring it back" in admin.browser.get("/").text
    assert "A deleted project" in steplabel("project", "maths").err

    assert steplabel("project", "maths", "--undelete").status == 0
    assert researcher.export_text("traces") == before
    assert researcher.job(job)["cause"] == "Its project was deleted."
    assert annotator.submit(assignment, [-1]).status_code == 201


def test_after_30_days_nothing_of_it_is_left_and_other_projects_are_whole(
    admin, annotator, steplabel, work, settings, tmp_path
):
    def rows():
        lasting = ("Event", "Job", "Statistics", "User", "ApiToken")
        models = apps.get_app_config("annotate").get_models()
        return {m.__name__: m._base_manager.count() for m in models if m.__name__ not in lasting}

    def deleted(days):
        Project.including_deleted.filter(slug="maths").update(
            deleted_at=timezone.now() - timedelta(days)
        )
        work()

    settings.MEDIA_ROOT = tmp_path / "files"
    other = admin.in_new_project("other")
    other.upload(sums(3))
    kept = other.export_text("traces")
    expected = {
        name: count - (name in ("Project", "Guidelines", "Membership", "QueueRebuild"))
        for name, count in rows().items()
    }
    admin.upload(sums(210) + golden(1) + numbered(2))
    assert admin.post("batches/", people=["annotator"], where={}).status_code == 201
    annotator.label([-1])
    steplabel("train", "--project", "maths", "--preset", "quick")
    steplabel("snapshot", "kept", "--project", "maths", "--format", "csv")
    assert steplabel("project", "maths", "--delete", "maths").status == 0

    deleted(days=29)
    assert len([path for path in tmp_path.glob("[fm]*/**/*") if path.is_file()]) > 2
    deleted(days=31)

    assert [path for path in tmp_path.glob("[fm]*/**/*") if path.is_file()] == []
    assert (rows(), other.export_text("traces")) == (expected, kept)
    assert admin.post("undelete/").status_code == 404
    assert "Purged the deleted project maths" in steplabel("trail").out
