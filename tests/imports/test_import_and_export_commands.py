import pytest

from annotate.models import Project, Trace
from tests.support.records import SLIP, as_lines, from_lines, numbered, rated


def test_import_creates_the_project_and_fails_in_part_on_a_bad_record(steplabel, write):
    file = write(as_lines([SLIP, SLIP]) + "oops\n")

    result = steplabel("import", file, "--project", "new", "--json")

    assert result.status == 1
    assert (result.json["added"], result.json["duplicates"]) == (1, 1)
    assert [rejection["line"] for rejection in result.json["rejected"]] == [3]
    assert f"{file}, line 3: Not valid JSON" in result.err


def test_a_dry_run_counts_over_files_and_stores_nothing(steplabel, write):
    files = write(numbered(2), "a.jsonl"), write(numbered(3), "b.jsonl")

    result = steplabel("import", *files, "--project", "new", "--dry-run", "--json")

    assert (result.json["added"], result.json["duplicates"]) == (3, 2)
    assert not Project.objects.exists()


def test_fields_can_be_mapped_and_read_from_stdin(steplabel):
    line = as_lines([{"q": "Why?", "out": "a\nb", "topic": "t"}])

    steplabel(
        "import", "-", "--project", "p", "--map", "problem=q", "--map", "response=out", stdin=line
    )

    [trace] = from_lines(steplabel("export", "--project", "p", "--format", "traces").out)
    assert (trace["problem"], len(trace["steps"]), trace["meta"]) == ("Why?", 2, {"topic": "t"})


def test_a_missing_file_stops_the_import_before_anything_is_stored(steplabel, write):
    result = steplabel("import", write([SLIP]), "absent.jsonl", "--project", "p")

    assert (result.status, result.out) == (1, "")
    assert "no file absent.jsonl" in result.err
    assert not Trace.objects.exists()


def test_a_files_text_cannot_drive_the_terminal(steplabel, write):
    result = steplabel("import", write([{"\x1b[2J": "x"}]), "--project", "p")

    assert "\\x1b[2J" in result.err
    assert "\x1b" not in result.err


def test_export_writes_a_file_and_reports_it(steplabel, write, tmp_path):
    steplabel("import", write([rated([1, 0, -1])]), "--project", "p")
    flags = ["--format", "stepwise", "--neutral", "false", "--output", tmp_path / "out.jsonl"]

    result = steplabel("export", "--project", "p", *flags, "--json")

    assert result.json["lines"] == 1
    assert from_lines((tmp_path / "out.jsonl").read_text())[0]["labels"] == [True, False, False]


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("export --project nope --format traces", 1, "Projects: maths"),
        ("export --project maths --format traces --output /no/such/folder/x", 1, "Cannot write"),
        ("export --project maths --format xml", 2, "invalid choice"),
        ("export --project maths --format traces --json", 2, "needs --output"),
        ("import - --project a/b", 2, "cannot name a project"),
        ("import - --project p --map nonsense", 2, "FIELD=COLUMN"),
        ("project maths --set colour=red", 2, "not a setting"),
        ("project maths --set mode=fast", 2, "first_error, every_step"),
        ("project maths --set overlap=0", 2, "overlap"),
        ("project maths --set lease_minutes=nan", 2, "lease_minutes"),
        ("token nobody", 1, "no user"),
        ("user someone --role reviewer", 2, "needs --project"),
        ("user a<b", 1, "valid username"),
    ],
)
def test_a_wrong_command_names_its_fault(steplabel, project, arguments, status, cause):
    result = steplabel(*arguments.split())

    assert result.status == status
    assert cause in result.err
    assert cause in result.json["detail"] if "--json" in arguments else result.out == ""


def test_an_export_of_nothing_replaces_no_file(steplabel, trace, write):
    file = write("yesterday's")

    result = steplabel("export", "--project", "maths", "--format", "prm800k", "--output", file)

    assert (result.status, file.read_text()) == (1, "yesterday's")


@pytest.mark.once
@pytest.mark.django_db(transaction=True)
def test_a_filter_by_outcome_needs_no_worker(steplabel, trace):
    result = steplabel("export", "--project", "maths", "--format", "traces", "--outcome", "wrong")

    assert result.json["trace_id"] == trace.digest
