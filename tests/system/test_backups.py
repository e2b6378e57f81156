"""Backups between real sites and across schemas. A restore leaves the old data or the new."""

import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from django.db import connection

from annotate import schema
from annotate.combined import refit
from annotate.ops.backup import write_backup
from tests.support.records import (
    SLIP,
    as_lines,
    golden,
    judged,
    numbered,
    position,
    prm800k_line,
    rated,
    sums,
)
from tests.support.site import Site, new_site, sqlite_site, wait_until

RELEASED = "0007_checklists_and_site"

# Runs the command, and kills it once a function has returned for the first time.
DYING_AFTER = """
import os, signal, sys
from pkgutil import resolve_name
import django
from steplabel import cli
os.environ["DJANGO_SETTINGS_MODULE"] = "steplabel.settings"
django.setup()
place, _, name = sys.argv.pop(1).rpartition(".")
owner = resolve_name(place)
function = getattr(owner, name)
def dying(*arguments, **options):
    function(*arguments, **options)
    os.kill(os.getpid(), signal.SIGKILL)
setattr(owner, name, dying)
cli.main()
"""


def fill(site, records):
    site.run("import", "-", "--project", "p", "--split", "train", stdin=as_lines(records))
    site.run("train", "--project", "p", "--preset", "quick")


def state_of(site):
    """The export comes first, since any command finishes a restore that was committed."""
    traces = site.run("export", "--project", "p", "--format", "stepwise").stdout
    models = site.home / "data/models"
    files = (path for path in models.glob("[!.]*/**/*") if path.is_file())
    return traces, {path.relative_to(models): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """Another site with a model of the same name, and its backup in the first release's schema."""
    other = sqlite_site(tmp_path_factory.mktemp("other"))
    fill(other, sums(12, start=50))
    state = state_of(other)
    other.run("migrate", "annotate", "0007")
    other.run("backup", "site.zip")
    return other.home / "site.zip", state


def test_a_killed_restore_of_an_earlier_schema_leaves_the_old_data_or_the_new(site, other):
    backup, new = other
    fill(site, sums(14))
    old = state_of(site)
    assert old[1].keys() == new[1].keys() != set()
    assert old[1] != new[1]

    for function, expected in [
        ("annotate.ops.restore._load_table", old),
        ("annotate.ops.restore._put_files", old),
        ("annotate.ops.staging.note_pending", old),
        ("annotate.ops.staging._move_into_place", new),
    ]:
        command = [sys.executable, "-c", DYING_AFTER, function, "restore", backup, "--overwrite"]
        killed = subprocess.run(command, env=site.env, capture_output=True, text=True)

        assert killed.returncode == -signal.SIGKILL, killed.stderr
        assert state_of(site) == expected, function
    assert not list((site.home / "data/models").glob(".restore-*"))


def test_a_site_with_no_worker_stops_a_restore_from_any_data_folder(site, other, tmp_path_factory):
    site.start("--without-worker")
    assert site.answers()
    url = site.env["DATABASE_URL"] or f"sqlite:///{site.home}/data/steplabel.sqlite3"

    for place in (site, Site(tmp_path_factory.mktemp("elsewhere"), url)):
        refused = place.run("restore", other[0], "--overwrite", check=False)

        assert (refused.returncode, "Stop it first" in refused.stderr) == (1, True)
    assert site.run("doctor", "--heartbeat", check=False).returncode == 1


@pytest.mark.once
def test_a_second_database_cannot_use_a_sites_storage(site, other, tmp_path_factory):
    (shared := site.home / "shared").mkdir()
    site.env["STEPLABEL_STORAGE"] = str(shared)
    site.run("tidy")
    with new_site(tmp_path_factory.mktemp("copy"), is_migrated=False) as copy:
        copy.env["STEPLABEL_STORAGE"] = str(shared)

        for command in (["tidy"], ["serve", "--port", copy.port], ["restore", other[0]]):
            refused = copy.run(*command, check=False)
            assert (refused.returncode, "another database" in refused.stderr) == (1, True)

        copy.run("restore", other[0], "--overwrite")
        copy.run("tidy")
    assert "another database" in site.run("worker", "--burst", check=False).stderr


@pytest.fixture
def backup(steplabel, transactional_db, researcher, settings, tmp_path):
    """A backup of a site with one labelled trace."""
    settings.MEDIA_ROOT = tmp_path / "files"
    researcher.upload([rated([1, -1])])
    assert steplabel("backup", tmp_path / "site.zip").status == 0
    return tmp_path / "site.zip"


def test_a_batch_survives_a_restore_and_its_traces_a_downgrade(site, tmp_path_factory):
    laptop = sqlite_site(tmp_path_factory.mktemp("laptop"))
    laptop.run("import", "-", "--project", "p", stdin=as_lines(numbered(3)))
    laptop.add_user("expert", "--admin")
    laptop.run("assign", "--project", "p", "--to", "expert", "--all")

    laptop.run("backup", site.home / "site.zip")
    site.run("restore", "site.zip")

    assert "0 of 3 traces done, 3 waiting" in site.run("assign", "--project", "p").stdout
    site.run("migrate", "annotate", "0027")
    site.start("--without-worker")
    assert site.add_user("other", "--admin").post("projects/p/next/").status_code == 200


ODD_NUMBERS = [1e17, 1.5e300, 5e-324, -0.0, 1.0, 2**63]


def test_a_site_moves_whole_from_sqlite_to_any_database(site, tmp_path_factory):
    laptop = sqlite_site(tmp_path_factory.mktemp("laptop"))
    odd = SLIP | {"meta": {"zz": 1.5, "a": [None, 1e-7, "é\u2028", *ODD_NUMBERS]}}
    (laptop.home / "a.jsonl").write_text(as_lines([*sums(30), *golden(1), rated([-1], record=odd)]))
    laptop.run("import", "a.jsonl", "--project", "p")
    line = prm800k_line([position(("It is 5.", -1))], ["It is 5."], own={"zz": 1e17, "a": -0.0})
    laptop.run("import", "-", "--project", "p", stdin=as_lines([line]))
    laptop.run("train", "--project", "p", "--preset", "quick")
    laptop.run("snapshot", "kept", "--project", "p", "--format", "csv")

    laptop.run("backup", site.home / "site.zip")
    site.run("restore", "site.zip")

    for asked in (("--format", "traces"), ("--format", "prm800k"), ("--snapshot", "kept")):
        here, there = (each.run("export", "--project", "p", *asked) for each in (laptop, site))
        assert here.stdout == there.stdout != ""
    assert (
        "1e17,1.5e300,5e-324,-0.0,1.0,"
        in site.run("export", "--project", "p", "--format", "traces").stdout
    )
    (site.home / "b.jsonl").write_text(as_lines(numbered(2)))
    site.run("import", "b.jsonl", "--project", "p")
    scored = site.run(
        "prelabel", "--project", "p", "--method", "prm", "--unlabelled-only", "--json"
    )
    assert json.loads(scored.stdout)["traces"] == 2


def test_an_earlier_schema_is_restored_and_upgraded(backup, steplabel, researcher, settings):
    before, latest = researcher.export_text("traces"), schema.current()
    schema.migrate(RELEASED)
    with backup.open("wb") as file:
        write_backup(file, lambda name: None)

    result = steplabel("restore", backup, "--overwrite")

    assert (result.status, schema.current()) == (0, latest)
    assert researcher.export_text("traces") == before
    if connection.vendor == "sqlite":
        (copy,) = (settings.HOME / "backups").glob("*.sqlite3")
        assert str(copy) in result.err
        with closing(sqlite3.connect(copy)) as old:
            assert old.execute("SELECT COUNT(*) FROM annotate_annotation").fetchone() == (1,)
            assert not old.execute(
                "SELECT 1 FROM sqlite_master WHERE name = 'annotate_formreceipt'"
            ).fetchall()


def test_a_combined_estimate_of_an_earlier_schema_is_restored_and_made_again(
    backup, steplabel, researcher, work
):
    researcher.upload(judged(5)[0])
    work()
    schema.migrate("0024_import_journal")
    with backup.open("wb") as file:
        write_backup(file, lambda name: None)

    result = steplabel("restore", backup, "--overwrite")

    assert result.status == 0, result.err
    assert refit.is_stale(researcher.project)


def test_a_backup_and_its_check_leave_an_earlier_schema_as_it_is(backup, steplabel):
    schema.migrate(RELEASED)
    try:
        results = [
            steplabel("backup", backup, "--overwrite"),
            steplabel("restore", backup, "--check"),
        ]
        assert ([each.status for each in results], schema.current()) == ([0, 0], RELEASED)
    finally:
        schema.migrate()


@pytest.mark.once
def test_a_pipe_that_closes_fails_the_backup_and_a_live_worker_the_restore(site):
    site.run("backup", "site.zip")
    site.spawn("scheduler")
    pipe = subprocess.Popen([*site.program, "backup", "-"], env=site.env, stdout=subprocess.PIPE)
    pipe.stdout.close()
    wait_until(lambda: not site.run("doctor", "--heartbeat", check=False).returncode)

    refused = site.run("restore", "site.zip", "--overwrite", check=False)

    assert pipe.wait() != 0
    assert (refused.returncode, "Stop it" in refused.stderr) == (1, True)
