"""Real Celery workers, and what a job survives."""

import json
import os
import shlex
import signal
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.support.model_server import PROBE_TOKENS
from tests.support.records import as_lines, by_labellers, planted, several_planted
from tests.support.redis import Redis, listens
from tests.support.site import children_of, kill_group, wait_until


@pytest.fixture
def site(site):
    site.env["STEPLABEL_LEASE_SECONDS"] = "3"
    return site


@pytest.fixture
def redis(site):
    with Redis() as server:
        site.env["CELERY_BROKER_URL"] = server.url
        yield server


def assert_each_trace_has_one_right_suggestion(api, slug):
    traces = api.export(slug, "traces")
    ratings = [[each["ratings"] for each in by_labellers(trace)] for trace in traces]
    assert ratings == [[[1, -1, -1]]] * len(ratings)


def times_paid(model):
    return set(Counter((asked.text, asked.body["seed"]) for asked in model.answered).values())


@pytest.mark.once
def test_the_worker_of_serve_computes_the_sources_of_the_demo(site):
    site.start("--demo")
    api = site.add_user("lead", "--admin")

    wait_until(
        lambda: [j["state"] for j in api.get("projects/demo/jobs/").json()["jobs"]] == ["done"] * 5
    )

    traces = api.export("demo", "traces")
    said = [(each, trace["meta"]) for trace in traces for each in trace["suggestions"]]
    assert {s["source"] for s, _ in said} >= {"arithmetic", "logic", "self-consistency", "tree"}
    flagged = [(each, meta) for each, meta in said if each["source"] == "arithmetic"]
    assert len(flagged) >= 20
    for each, meta in flagged:
        assert each["ratings"].index(-1) + 1 == meta["first_error"]
    assert {trace["outcome"] for trace in traces} == {"right", "wrong", "unknown"}


def test_a_job_outlives_kill_9_of_everything_and_pays_for_no_rollout_again(site, model):
    site.start()
    api = site.add_user("lead", "--admin")
    slug = api.new_project(several_planted(6))
    model.most_choices, model.held_after = 1, 75
    server = api.add_server(url=model.url, model="scripted")
    job = api.start_run(slug, "rollouts", server=server, settings={"every_step": True})
    wait_until(lambda: api.job(job)["tokens"] == 75 * 30 + PROBE_TOKENS)

    site.kill()
    model.held_after = None
    site.start()

    assert (api.ended(job)["state"], api.job(job)["done"]) == ("done", 6)
    assert_each_trace_has_one_right_suggestion(api, slug)
    assert (len(model.answered), times_paid(model)) == (6 * 4 * 8, {1})


@pytest.mark.once
def test_serve_replaces_workers_that_die_and_takes_them_with_it(site, model):
    site.start()
    api = site.add_user("lead", "--admin")
    slug, server = api.new_project([planted(2)]), api.add_server(url=model.url, model="scripted")

    def background_processes():
        scheduler = next((p for p in children_of(site.process.pid) if len(children_of(p)) == 5), 0)
        return scheduler and [scheduler, *children_of(scheduler)]

    for method, victims in (("judge", slice(1, None)), ("rollouts", slice(1))):
        for pid in wait_until(background_processes)[victims]:
            os.kill(pid, signal.SIGKILL)
        assert api.ended(api.start_run(slug, method, server=server))["state"] == "done"

    last = wait_until(background_processes)
    site.process.kill()
    assert wait_until(lambda: not any(map(is_running, last)))


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def test_two_workers_on_redis_share_a_job_and_one_finishes_it_when_the_other_is_killed(
    site, redis, model
):
    site.start("--without-worker")
    api = site.add_user("lead", "--admin")
    slug = api.new_project(several_planted(80))
    server = api.add_server(url=model.url, model="scripted", concurrency=4)
    workers = [site.spawn("worker", "--queues", "prelabel") for _ in range(2)]
    model.held_after = 40

    job = api.start_run(slug, "rollouts", server=server, settings={"every_step": True})
    # Each keeps four requests in flight, so eight means that both are at work.
    # The second worker's probe is counted only once it has had a reply.
    wait_until(lambda: model.in_flight == 8 and api.job(job)["tokens"] // 100 == 40)
    kill_group(workers[0])
    model.held_after = None
    model.gate.set()

    ended = api.ended(job)
    assert (ended["state"], ended["done"], ended["result"]["suggested"]) == ("done", 80, 80)
    assert_each_trace_has_one_right_suggestion(api, slug)
    assert times_paid(model) == {1}
    assert len(model.asked) == 80 * 4 + 4


@pytest.mark.once
def test_a_job_made_while_the_broker_is_gone_runs_when_it_is_back(site, redis):
    site.start()
    api = site.add_user("lead", "--admin")
    slug = api.new_project([{"problem": "P", "steps": ["2 + 2 = 5"]}])
    api.ended(api.start_run(api.new_project([planted(2, answer=None)]), "arithmetic"))

    redis.kill()
    job = api.start_run(slug, "arithmetic")
    wait_until(lambda: "broker does not answer" in (site.home / "serve.log").read_text())
    assert api.job(job)["state"] == "waiting"
    redis.start()

    assert api.ended(job)["result"]["suggested"] == 1


@pytest.mark.once
def test_a_worker_goes_on_after_a_job_that_ended_while_the_broker_was_gone(site, redis, model):
    site.start()
    api = site.add_user("lead", "--admin")
    slug, server = api.new_project([planted(2)]), api.add_server(url=model.url, model="scripted")
    model.held_after = 0
    job = api.start_run(slug, "judge", server=server)
    wait_until(lambda: model.in_flight)

    redis.kill()
    model.held_after = None
    model.gate.set()
    assert api.ended(job)["state"] == "done"
    wait_until(lambda: "Connection refused" in (site.home / "serve.log").read_text())
    redis.start()

    assert api.ended(api.start_run(slug, "rollouts", server=server))["state"] == "done"


@pytest.mark.parametrize("sign", [signal.SIGKILL, signal.SIGINT])
def test_a_command_that_was_stopped_goes_on_when_it_is_run_again(site, model, sign):
    site.run("import", "-", "--project", "p", stdin=as_lines(several_planted(4)))
    command = ("prelabel", "--project", "p", "--method", "rollouts", "--server", model.url)
    command += ("--set", "every_step=true")
    model.held_after = 6
    process = site.spawn(*command)
    wait_until(lambda: f"{6 * 100 + PROBE_TOKENS} tokens" in site.run("jobs").stdout)

    process.send_signal(sign)
    process.wait(30)
    model.held_after = None
    site.run(*command)

    assert (len(model.answered), times_paid(model)) == (4 * 4, {1})
    wait_until(lambda: site.run("worker", "--burst") and "stopped" in site.run("jobs").stdout)


@pytest.mark.once
def test_a_managed_server_lives_for_the_run_and_not_beyond_a_killed_one(site, tmp_path):
    port_file, root = tmp_path / "port", Path(__file__).parents[2]
    script = (
        f"echo $0 > {port_file}; cd {root}; {sys.executable} -m tests.support.model_server $0 $1; :"
    )
    site.run("import", "-", "--project", "p", stdin=as_lines([planted(2)]))
    command = ("prelabel", "--project", "p", "--vllm", "--model", "m", "--json", "--method")

    site.env["STEPLABEL_VLLM_COMMAND"] = f"sh -c {shlex.quote(script)} {{port}} 0"
    assert json.loads(site.run(*command, "judge").stdout)["suggested"] == 1
    assert not listens(int(port_file.read_text()))

    port_file.write_text("")
    site.env["STEPLABEL_VLLM_COMMAND"] = f"sh -c {shlex.quote(script)} {{port}} 600"
    process = site.spawn(*command, "rollouts")
    port = int(wait_until(port_file.read_text))
    wait_until(lambda: listens(port))
    kill_group(process)
    assert wait_until(lambda: not listens(port))


@pytest.mark.once
def test_a_managed_server_that_is_missing_or_fails_to_start_says_why(site, tmp_path):
    site.run("import", "-", "--project", "p", stdin=as_lines([planted(2)]))
    command = ("prelabel", "--project", "p", "--method", "judge", "--vllm", "--model", "a b;c")
    program = tmp_path / "vllm"
    site.env["STEPLABEL_VLLM_COMMAND"] = f"{program} --max-model-len 99"

    absent = site.run(*command, check=False)
    site.env["VLLM_API_KEY"] = "for another server"
    program.write_text(
        "#!/bin/sh\necho '(Engine) ValueError: No memory is free.'; seq 2000\n"
        'printf "[%s]" "$@" "$VLLM_API_KEY"; echo No GPU.; exit 1'
    )
    program.chmod(0o755)
    failed = site.run(*command, check=False)

    assert "pip install '.[vllm]'" in absent.stderr
    assert "[serve][a b;c][--host][127.0.0.1][--port]" in failed.stderr
    assert "[--max-model-len][auto][--max-model-len][99][]No GPU." in failed.stderr
    assert "ValueError: No memory is free." in failed.stderr


@pytest.mark.once
def test_a_broker_that_can_never_work_is_refused_at_once(site):
    site.env["CELERY_BROKER_URL"] = "pigeon://loft"

    for command in ("worker", "serve"):
        result = site.run(command, check=False)

        assert result.returncode == 1
        assert result.stderr.startswith("Error: CELERY_BROKER_URL must look like")
