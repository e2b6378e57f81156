"""Traces of several subjects, and what people do with batches of them."""

from annotate.models import Assignment
from tests.support.records import numbered

SOUND = [1, 1, 1]


def of_subjects(**counts):
    """Return traces that are numbered from 1, with so many of each subject in turn."""
    subjects = [name for name, count in counts.items() for _ in range(count)]
    records = zip(numbered(len(subjects)), subjects, strict=True)
    return [record | {"meta": {"subject": subject}} for record, subject in records]


def send(researcher, *people, subject="chemistry", **more):
    where = {"meta": [f"subject={subject}"]} if subject else {}
    names = [each.user.username for each in people]
    reply = researcher.post("batches/", **{"people": names, "where": where} | more)
    assert reply.status_code in (200, 201), reply.content
    return reply.json()


def progress(researcher, report):
    return researcher.get(f"batches/{report['batch']}/").json()


def number_of(assignment):
    return int(Assignment.objects.get(pk=assignment).trace.problem.text.split()[1])


def work(person, most=1000):
    """Label until nothing is free, and return the numbers of the traces."""
    numbers = []
    while len(numbers) < most and (reply := person.ask()).status_code == 200:
        given = reply.json()
        assert person.submit(given["assignment"], SOUND).status_code == 201
        numbers.append(int(given["trace"]["problem"].split()[1]))
    return numbers


def why_idle(person):
    return person.ask().headers["Steplabel-Queue"]
