"""Against a real vLLM, which is too large for CI. See docs/development/architecture.md."""

import json
import os
import shlex
from contextlib import contextmanager

import pytest

from inference.reward.loader import ModelSource, load
from tests.support import planted, real_models
from tests.support.finetuning import TRACES, finetune, scores_of, settings_for
from tests.support.harness.processes import free_port, serving
from tests.support.images import as_url, picture
from tests.support.records import from_lines

pytestmark = pytest.mark.real_model

SHORT = {
    "problem": 'What is 2 + 2? Reply in one short sentence that starts with "The answer is".',
    "answer": "4",
}
TOO_LONG = {"problem": "word " * 3000, "answer": "4", "steps": ["Hm.", "Answer: 5"]}
ON_A_CPU = {
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
}
FLAGS = ["--max-model-len=2048", "--dtype=float32", "--enforce-eager"]


@pytest.fixture(scope="module")
def program():
    return os.environ.get("STEPLABEL_TEST_VLLM") or pytest.skip("STEPLABEL_TEST_VLLM is not set")


@contextmanager
def served(program, model, log, *flags):
    port = free_port()
    command = [program, "serve", str(model), "--host=127.0.0.1", f"--port={port}", *FLAGS, *flags]
    with serving(command, os.environ | ON_A_CPU, port, "/health", log):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def server(program, tmp_path_factory):
    with served(program, real_models.small_model(), tmp_path_factory.mktemp("vllm") / "log") as url:
        yield f"{url}/v1"


@pytest.fixture
def run(steplabel, transactional_db, researcher):
    return lambda command, *flags: steplabel(command, "--project", "maths", "--json", *flags).json


def test_rollouts_become_a_suggestion_and_a_long_trace_fails_alone(run, researcher, server):
    researcher.upload([SHORT | {"steps": ["Answer: 5"]}, TOO_LONG])

    flags = ("--server", server, "--rollouts", "40", "--max-tokens", "20")
    report = run("prelabel", "--method", "rollouts", *flags)

    assert report["failures"] == {"The prompt is too long for the model's context.": 1}
    assert report["suggested"] == 1, report
    suggestion = researcher.export("traces")[0]["suggestions"][0]
    assert suggestion["ratings"] == [-1]
    assert suggestion["evidence"]["probes"][0]["successes"] > 0


def test_the_judge_gets_replies_though_its_limit_is_beyond_the_context(run, researcher, server):
    researcher.upload([SHORT | {"steps": ["Answer: 5"]}])

    flags = ("--server", server, "--set", "votes=1", "--extra-body", '{"stop": ["."]}')
    report = run("prelabel", "--method", "judge", *flags)

    # A model this small does not keep to the form of the verdicts.
    assert (report["traces"], report["failed"]) == (1, 0)
    assert report["tokens"] > 100


def test_a_judge_that_cannot_see_abstains(run, researcher, server):
    researcher.upload([SHORT | {"steps": ["Answer: 5"], "images": [as_url(picture())]}])

    report = run("prelabel", "--method", "judge", "--server", server)

    assert report["abstained"] == {"has_images": 1}


def test_generate(run, researcher, server):
    researcher.upload([SHORT])

    run("generate", "--server", server, "--samples", "8", "--max-tokens", "60")

    texts = [step["text"] for trace in researcher.export("traces") for step in trace["steps"] or ()]
    assert any("4" in text for text in texts)
    assert not any("<|im_end|>" in text for text in texts)


def test_search(steplabel, transactional_db, write, tmp_path, server):
    planted.trained(tmp_path / "prm", planted.planted(30), preset="quick")
    flags = ["--width=1", "--branches=4", "--max-tokens=24", "--set=step_tokens=24"]
    flags += [f"--set={each}" for each in ("step_ends_at=line", "max_steps=2", "instruction=")]
    flags += ["--reward-model", tmp_path / "prm", "--output", tmp_path / "found.jsonl"]

    result = steplabel("search", write([SHORT]), "--server", server, "--json", *flags)

    assert (result.status, result.json["problems"]) == (0, 1), result.err
    [trace] = from_lines((tmp_path / "found.jsonl").read_text())
    assert len(trace["meta"]["scores"]) == len(trace["steps"]) > 0


def test_the_managed_launch_fits_the_context_and_ignores_another_servers_key(
    run, researcher, program, monkeypatch
):
    command = shlex.join([program, *FLAGS[1:]])
    for name, value in (
        ON_A_CPU | {"STEPLABEL_VLLM_COMMAND": command, "VLLM_API_KEY": "k"}
    ).items():
        monkeypatch.setenv(name, value)
    researcher.upload([SHORT])

    flags = ("--model", real_models.small_model(), "--samples", "4", "--max-tokens", "60")
    report = run("generate", "--vllm", *flags)

    assert report["tokens"] > 0, json.dumps(report)


def test_pooling_gives_a_fine_tuned_folder_the_scores_that_transformers_does(program, tmp_path):
    folder = tmp_path / "prm"
    finetune(folder, settings_for(real_models.small_model(), epochs=0.5))

    with served(program, folder, tmp_path / "log", "--runner=pooling") as url:
        scored = load(ModelSource(str(folder), url)).scorer.score(TRACES[::2])

    served_scores = [score for each in scored for score in each.sound]
    assert served_scores == pytest.approx(scores_of(folder, TRACES[::2]), abs=1e-3)
    assert len(set(served_scores)) > 1
