"""Traces that are sent to named people: who is handed them, and what becomes of the rest."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from annotate.accounts import members
from annotate.models import Trace
from tests.support.batches import SOUND, number_of, of_subjects, progress, send, why_idle, work
from tests.support.forms import open_form
from tests.support.records import golden, numbered, rated, suggested


@pytest.fixture
def expert(hire):
    return hire("expert")


@pytest.fixture
def subjects(researcher):
    """Traces 1 and 2 are algebra, and 3 to 5 chemistry."""
    return researcher.upload(of_subjects(algebra=2, chemistry=3))


def digest_of(number):
    return Trace.objects.get(problem__text=f"Problem {number}").digest


def counts_in(batch):
    return {
        each["name"]: (each["labelled"], each["skipped"], each["left"]) for each in batch["people"]
    }


def test_the_named_people_get_them_first_and_then_the_rest(subjects, researcher, expert):
    assert send(researcher, expert)["sent"] == 3

    assert work(expert) == [3, 4, 5, 1, 2]
    assert why_idle(expert) == "finished"


@pytest.mark.parametrize("order", ["sequential", "random", "auto"])
def test_others_get_none_and_are_not_told_that_it_is_over(
    subjects, researcher, expert, annotator, order
):
    send(researcher, expert)
    researcher.configure(order=order)
    assert researcher.post("traces/actions/", action="queue_first", where={}).json() == {
        "traces": 2
    }

    assert sorted(work(annotator)) == [1, 2]
    assert why_idle(annotator) == "sent_to_others"
    assert "were sent to other people" in annotator.page("label/").text


def test_named_people_share_a_batch_and_each_has_a_count(subjects, researcher, expert, colleague):
    report = send(researcher, expert, colleague)

    assert work(expert, 1) == [3]
    colleague.act(colleague.next(), "skip")

    batch = progress(researcher, report)
    assert (batch["traces"], batch["done"], batch["waiting"], batch["returned"]) == (3, 1, 2, 0)
    assert counts_in(batch) == {"colleague": (0, 1, 1), "expert": (1, 0, 2)}
    assert work(expert, 1) == [4]


def test_one_who_waits_for_a_colleague_is_told_that_it_is_held(researcher, expert, colleague):
    researcher.upload(of_subjects(chemistry=1))
    send(researcher, expert, colleague)
    expert.next()

    assert why_idle(colleague) == "held"
    expert.leave_until_lease_expires()
    assert work(colleague) == [1]


def test_with_an_overlap_both_opinions_come_from_the_named(
    subjects, researcher, expert, colleague, annotator
):
    researcher.configure(overlap=2)
    send(researcher, expert, colleague)

    assert work(expert, 3) == [3, 4, 5]
    assert work(annotator) == [1, 2]
    assert work(colleague, 3) == [3, 4, 5]


def test_opinions_that_the_named_cannot_give_come_from_anyone_afterwards(
    subjects, researcher, expert, annotator
):
    researcher.configure(overlap=2)
    report = send(researcher, expert)

    assert "can need 2 people, and you named 1" in report["notes"][0]
    assert work(annotator) == [1, 2]
    assert work(expert, 2) == [3, 4]
    assert work(annotator) == [3, 4]
    batch = progress(researcher, report)
    assert (batch["done"], batch["waiting"], batch["labelled_by_others"]) == (2, 1, 2)


@pytest.mark.parametrize("gives_up", [False, True])
def test_a_trace_that_all_the_named_pass_over_goes_to_anyone(
    subjects, researcher, expert, colleague, annotator, gives_up
):
    report = send(researcher, expert, colleague)
    work(annotator)

    for person, reason in ((expert, "sent_to_others"), (colleague, None)):
        if gives_up:
            assert person.submit(person.next(), [], finish="give_up").status_code == 201
        else:
            person.act(person.next(), "skip")
        assert annotator.ask().headers.get("Steplabel-Queue") == reason

    assert progress(researcher, report)["returned"] == 1
    assert counts_in(progress(researcher, report))["expert"] == (0, 1, 2)
    assert work(annotator) == [3]


@pytest.mark.parametrize("status", ["paused", "removed"])
def test_with_no_one_left_others_get_them_last(researcher, expert, annotator, project, status):
    researcher.upload(of_subjects(chemistry=3, algebra=2))
    report = send(researcher, expert)
    expert.next()

    if status == "paused":
        researcher.supervise("expert", "pause")
    else:
        members.remove(project, expert.user)

    assert progress(researcher, report)["people"][0]["status"] == status
    assert "No one named here can label the 3 traces" in researcher.page("batches/").text
    assert "waiting for people who are paused or removed" in researcher.page().text
    assert work(annotator, 2) == [4, 5]
    assert "Label traces" in annotator.page().text
    assert work(annotator) == [1, 2, 3]
    assert "waiting for people" not in researcher.page().text


def test_someone_who_is_resumed_has_their_batch_again(subjects, researcher, expert, annotator):
    send(researcher, expert)
    expert.next()
    researcher.supervise("expert", "pause")
    researcher.supervise("expert", "resume")

    assert work(annotator) == [1, 2]
    assert work(expert) == [3, 4, 5]


def test_what_one_skipped_is_not_stuck_when_the_other_leaves(
    subjects, researcher, expert, colleague, annotator, project
):
    send(researcher, expert, colleague)
    expert.act(expert.next(), "skip")

    members.remove(project, colleague.user)

    assert work(annotator) == [1, 2, 3]


def test_what_cannot_be_sent_is_counted_by_its_cause(researcher, expert, annotator):
    researcher.configure(gold_share=0, practice_traces=0)
    first, second, third, *others = numbered(6)
    researcher.upload(
        [first, second, third, rated(SOUND, record=others[0]), *others[1:], *golden(1)]
    )
    expert.act(expert.next(), "skip")
    annotator.act(annotator.next(), "skip")
    held = annotator.next()
    researcher.post("traces/actions/", action="archive", where={"trace": [digest_of(5)]})
    send(researcher, annotator, where={"trace": [digest_of(6)]})

    report = send(researcher, expert, where={"status": "any"})

    assert (report["sent"], report["in_hand"]) == (2, 1)
    assert report["left_out"] == {
        "seen": 1,
        "labelled": 1,
        "archived": 1,
        "already_sent": 1,
        "gold": 1,
    }
    assert (number_of(held), annotator.submit(held, SOUND).status_code) == (2, 201)
    assert work(expert) == [3]


def test_sending_twice_or_a_dry_run_stores_nothing(subjects, researcher, expert):
    assert send(researcher, expert, dry_run=True)["sent"] == 3
    assert researcher.get("batches/").json() == {"batches": []}
    send(researcher, expert)

    again = researcher.post("batches/", people=["expert"], where={"meta": ["subject=chemistry"]})

    assert again.status_code == 409
    assert again.json()["detail"] == "Nothing was sent. Left out: 3 waiting in another batch."
    assert len(researcher.get("batches/").json()["batches"]) == 1


@pytest.mark.parametrize(
    ("people", "status", "said"),
    [([], 400, "at least one"), (["nobody"], 400, "not a member"), (["Expert"], 409, "is paused")],
)
def test_only_members_who_can_work_are_sent_traces(
    subjects, researcher, expert, people, status, said
):
    expert.next()
    researcher.supervise("expert", "pause")

    reply = researcher.post("batches/", people=people, where={})

    assert (reply.status_code, said in reply.json()["detail"]) == (status, True)


def test_taking_back_returns_the_rest_and_keeps_the_work(subjects, researcher, expert, annotator):
    report = send(researcher, expert)
    work(expert, 1)
    held = expert.next()

    replies = [researcher.post(f"batches/{report['batch']}/take-back/").json() for _ in range(2)]

    assert replies == [{"returned": 2}, {"returned": 0}]
    assert work(annotator) == [1, 2, 5]
    assert expert.submit(held, SOUND).status_code == 201
    actions = [each["action"] for each in researcher.get("trail/", search="batch").json()["events"]]
    assert actions == ["batch_taken_back", "traces_sent", "batch_sent"]


def test_a_large_batch_is_sent_and_taken_back_in_pages(
    subjects, researcher, expert, annotator, monkeypatch
):
    monkeypatch.setattr("annotate.traces.search.WINDOW", 2)
    monkeypatch.setattr("annotate.traces.batches._PAGE", 2)

    report = send(researcher, expert, subject=None)

    assert (report["sent"], why_idle(annotator)) == (5, "sent_to_others")
    assert researcher.post(f"batches/{report['batch']}/take-back/").json() == {"returned": 5}
    assert work(annotator) == [1, 2, 3, 4, 5]


def test_a_new_split_goes_to_the_same_people(subjects, researcher, expert, annotator):
    report = send(researcher, expert)
    joined = " ".join(numbered(3)[2]["steps"])

    new = researcher.post(f"traces/{digest_of(3)}/split/", steps=[joined]).json()["trace_id"]

    assert work(annotator) == [1, 2]
    assert progress(researcher, report)["waiting"] == 3
    assert work(expert, 2) == [4, 5]
    assert expert.ask().json()["trace"]["id"] == new


def test_undoing_an_import_keeps_the_traces_that_stay_in_their_batch(
    subjects, researcher, expert, annotator
):
    researcher.upload(of_subjects(algebra=2, chemistry=2))
    report = send(researcher, expert)
    work(expert, 1)

    assert researcher.post(f"imports/{subjects['import']}/undo/").status_code == 200

    batch = progress(researcher, report)
    assert (batch["traces"], batch["done"], batch["waiting"]) == (2, 1, 1)
    assert (work(annotator), work(expert)) == ([1, 2], [4])


def test_a_project_with_no_batch_runs_no_query_for_them(subjects, annotator):
    with CaptureQueriesContext(connection) as queries:
        work(annotator)

    tables = ("tracebatch", "recipient", "senttrace", "undrawntrace")
    assert len(queries) > 20
    assert not [each for each in queries if any(table in each["sql"] for table in tables)]


def test_a_selection_is_sent_from_the_browser_and_taken_back(subjects, researcher, expert):
    assert "Send to…" in researcher.page("batches/").text
    ticked = [digest_of(1), digest_of(4)]
    address = researcher.send_form("traces/actions/", action="send", trace=ticked).url
    form = open_form(researcher.browser, address, "Send 2 traces")

    assert "Tick at least one person." in form.send(name="Kept").text
    assert (
        form.send(people="expert", name="<b>Hard</b>", note="Check\nthe units").status_code == 302
    )

    page = researcher.page("batches/").text
    assert "Sent 2 traces" in page
    assert "&lt;b&gt;Hard&lt;/b&gt;" in page
    [batch] = researcher.get("batches/").json()["batches"]
    assert [each["trace_id"] for each in researcher.find(batch=batch["id"])] == ticked
    assert "Sent to <b>expert</b>" in researcher.page(f"traces/{ticked[0]}/").text
    open_form(researcher.browser, "/projects/maths/batches/", "Take back").send()
    assert "2 traces went back to the queue" in researcher.page("batches/").text


def test_traces_that_came_after_the_page_are_not_sent(subjects, researcher, expert):
    newest = researcher.page("traces/").context["newest_id"]
    address = researcher.send_form("traces/actions/", action="send", all="on", newest_id=newest).url
    researcher.upload(numbered(7))

    researcher.browser.post(address, {"people": "expert"})

    assert researcher.get("batches/").json()["batches"][0]["traces"] == 5


def test_a_stale_form_keeps_its_note(subjects, researcher, expert):
    address = researcher.send_form("traces/actions/", action="send", all="on", newest_id=10**9).url
    send(researcher, expert, subject="")

    page = researcher.browser.post(address, {"people": "expert", "note": "Mind the units."}).text

    assert page.count("5 waiting in another batch") == 1
    assert "Mind the units." in page


def test_gold_in_a_batch_looks_like_a_blind_trace(researcher, expert):
    researcher.configure(gold_share=1, practice_traces=0)
    records = [*of_subjects(chemistry=2), *golden(1)]
    researcher.upload([suggested(SOUND, record=each) for each in records])
    send(researcher, expert)

    gold = expert.ask().json()
    expert.submit(gold["assignment"], [1, -1])
    sent = expert.ask().json()

    assert (gold["trace"]["problem"], gold["hints"]) == ("Known 0", {})
    assert sent["hints"]


def test_recipients_are_told_while_a_trace_waits_for_them(subjects, researcher, expert, annotator):
    send(researcher, expert, name="Chemistry", note="Check the <units>.")

    assert "Check the &lt;units&gt;." in expert.page().text
    assert "Sent to you" not in annotator.page().text
    work(expert, 3)
    assert "Sent to you" not in expert.page().text


def test_the_command_sends_lists_and_takes_back(subjects, expert, steplabel):
    def assign(*flags):
        return steplabel("assign", "--project", "maths", *flags)

    assert assign("--to", "expert").status == assign("--meta", "subject=chemistry").status == 2
    sent = assign("--to", "expert", "--meta", "subject=chemistry", "--name", "Acids", "--json").json
    work(expert, 1)

    assert assign().out.splitlines() == [
        f"Batch {sent['batch']} (Acids): 1 of 3 traces done, 2 waiting",
        "  expert: 1 labelled, 0 skipped, 2 left",
    ]
    assert assign("--take-back", str(sent["batch"]), "--json").json == {"returned": 2}
