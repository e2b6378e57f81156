from datetime import timedelta

from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client
from django.utils import timezone

from annotate.accounts import auth
from annotate.models import Assignment, Membership, User
from tests.support.records import as_lines, from_lines

PASSWORD = "a long test password"
# Traces come in the order of import, and nothing trains or is checked unless a test asks.
PLAIN_SETTINGS = {
    "blind_share": 0,
    "order": "sequential",
    "auto_retrain": False,
    "free_checks": False,
}


class Person:
    """Someone using the product: through `api` with a token, or `browser` with a session."""

    def __init__(self, user, project):
        self.user, self.project = user, project
        self.api = Client(headers={"Authorization": f"Bearer {auth.issue_token(user, 'tests')}"})
        self.browser = Client()
        self.browser.force_login(user)

    @classmethod
    def create(cls, name, project, role, is_admin=False):
        user = User(username=name, is_admin=is_admin)
        user.set_password(PASSWORD)
        user.save()
        if role:
            Membership.objects.create(project=project, user=user, role=role)
        return cls(user, project)

    def page(self, path=""):
        return self.browser.get(f"/projects/{self.project.slug}/{path}")

    def send_form(self, path, **fields):
        return self.browser.post(f"/projects/{self.project.slug}/{path}", fields)

    def ask(self):
        return self.api.post(self._url("next/"))

    def next(self):
        """Return the id of the next assignment, or None when nothing is free."""
        reply = self.ask()
        assert reply.status_code in (200, 204), reply.content
        return reply.json()["assignment"] if reply.status_code == 200 else None

    def act(self, assignment, action, **body):
        url = f"/api/v1/assignments/{assignment}/{action}/"
        return self.api.post(url, body, content_type="application/json")

    def submit(self, assignment, ratings, **more):
        return self.act(assignment, "submit", ratings=ratings, **more)

    def label(self, ratings, **more):
        assignment = self.next()
        reply = self.submit(assignment, ratings, **more)
        assert reply.status_code == 201, reply.content
        return assignment

    def fetch_on_screen(self, exclude, prefetch=True):
        """Do what the labelling screen does to fetch a trace."""
        url = f"/projects/{self.project.slug}/label/next/"
        return self.browser.post(
            url, {"exclude": exclude, "prefetch": prefetch}, "application/json"
        )

    def leave_until_lease_expires(self):
        past = timezone.now() - timedelta(seconds=1)
        Assignment.objects.filter(annotator__user=self.user).update(expires_at=past)

    def upload(self, content, query=""):
        content = as_lines(content) if isinstance(content, list) else content
        reply = self.api.post(self._url(f"imports/?{query}"), content, "application/x-ndjson")
        assert reply.status_code == 200, reply.content
        return reply.json()

    def preview(self, content, name="a.jsonl"):
        """Send a file on the import page, and return the address of its preview."""
        content = as_lines(content) if isinstance(content, list) else content
        file = SimpleUploadedFile(name, content.encode() if isinstance(content, str) else content)
        return self.send_form("import/", file=file).url

    def import_on_page(self, content, name="a.jsonl", **choices):
        address = self.preview(content, name)
        shown = self.browser.post(address, choices).context["fingerprint"]
        assert self.browser.post(address, choices | {"import": shown}).status_code == 302

    def get(self, path, **query):
        return self.api.get(self._url(path), query)

    def post(self, path, **body):
        return self.api.post(self._url(path), body, "application/json")

    def find(self, **filters):
        """Return every trace that the browser lists for these filters."""
        found, after = [], 0
        while after is not None:
            reply = self.get("traces/", **filters, after=after)
            assert reply.status_code == 200, reply.content
            found, after = found + reply.json()["traces"], reply.json()["after"]
        return found

    def export_text(self, format_name, query=""):
        reply = self.api.get(self._url(f"exports/{format_name}/?{query}"))
        assert reply.status_code == 200, reply.content
        return b"".join(reply.streaming_content).decode()

    def export(self, format_name, query=""):
        return from_lines(self.export_text(format_name, query))

    def configure(self, **settings):
        reply = self.api.patch(self._url(""), {"settings": settings}, "application/json")
        assert reply.status_code == 200, reply.content
        return reply.json()

    def order(self, method, **choices):
        """Ask for a pre-label run."""
        return self.api.post(
            self._url("prelabel/"), {"method": method} | choices, "application/json"
        )

    def job(self, job_id, action="", **body):
        if action:
            return self.api.post(f"/api/v1/jobs/{job_id}/{action}/", body, "application/json")
        return self.api.get(f"/api/v1/jobs/{job_id}/").json()

    def jobs(self):
        return self.api.get(self._url("jobs/")).json()["jobs"]

    def sources(self):
        return {s["name"]: s for s in self.api.get(self._url("sources/")).json()["sources"]}

    def train(self, **settings):
        return self.api.post(self._url("train/"), settings, "application/json")

    def models(self, path="", **body):
        """List the versions or, with a path or a body, act on them."""
        if path or body:
            return self.api.post(self._url(f"models/{path}"), body, "application/json")
        return self.api.get(self._url("models/")).json()

    def mark_gold(self, trace_id, *first_errors, explanation=""):
        key = {"first_errors": first_errors, "explanation": explanation}
        return self.api.put(self._url(f"traces/{trace_id}/gold/"), key, "application/json")

    def unmark_gold(self, trace_id):
        return self.api.delete(self._url(f"traces/{trace_id}/gold/"))

    def rule(self, trace_id, ratings, **more):
        return self.post(f"traces/{trace_id}/ruling/", ratings=ratings, **more)

    def cases(self):
        """Return how many traces await review for each reason."""
        return self.get("review/").json()["reasons"]

    def annotators(self):
        return {each["name"]: each for each in self.get("annotators/").json()["annotators"]}

    def supervise(self, name, action):
        return self.post(f"annotators/{self.annotators()[name]['id']}/", action=action)

    def summary(self):
        return self.api.get(self._url("")).json()

    def in_new_project(self, slug):
        """Return this site admin at work in another, empty project."""
        new = {"slug": slug, "settings": PLAIN_SETTINGS}
        assert self.api.post("/api/v1/projects/", new, "application/json").status_code == 201
        return Person(self.user, type(self.project).objects.get(slug=slug))

    def _url(self, path):
        return f"/api/v1/projects/{self.project.slug}/{path}"
