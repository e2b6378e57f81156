import os
import shutil
import subprocess

import pytest

from tests.support.harness import faults
from tests.support.harness.services import postgresql_programs
from tests.support.needs import missing


def can_mount():
    sudo = shutil.which("sudo")
    return os.geteuid() == 0 or (sudo and not subprocess.run([sudo, "-n", "true"]).returncode)


@pytest.mark.once
def test_one_fault_of_each_kind_loses_no_annotation_and_no_job():
    if not (postgresql_programs() and shutil.which("redis-server") and can_mount()):
        missing("PostgreSQL, Redis, or the right to mount a small disk")
    outcome = faults.measure("postgresql", faults=9, seed=0)
    assert outcome.broken_promises == []
    assert len(outcome.faults) == 9
    assert outcome.acknowledged > 30
    assert outcome.failed_requests["503"], "the annotators never met an outage"
    assert {"import done", "prelabel done", "undo done", "freeze done"} <= set(outcome.jobs)
