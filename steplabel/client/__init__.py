"""Use a Steplabel site from Python. It needs only httpx.

from steplabel.client import Client

project = Client("http://127.0.0.1:8000", token).project("algebra", create=True)
project.import_file("traces.jsonl")
project.prelabel("arithmetic").wait()
rows = project.export("stepwise", split="train")
"""

from steplabel.client.connection import SteplabelError
from steplabel.client.jobs import Job, JobError
from steplabel.client.projects import Project
from steplabel.client.site import Client

__all__ = ["Client", "Job", "JobError", "Project", "SteplabelError"]
