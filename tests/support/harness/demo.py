"""Label the demo project through the API, as someone would who finds every planted error."""

import json
import time
from typing import Any

import httpx

PROJECT = "projects/demo/"


def wait_for_jobs(api: httpx.Client) -> None:
    for _ in range(600):
        jobs = api.get(f"{PROJECT}jobs/").json()["jobs"]
        if jobs and all(job["ended_at"] for job in jobs):
            return
        time.sleep(0.2)
    raise TimeoutError("The demo's jobs did not end.")


def records(api: httpx.Client) -> list[dict[str, Any]]:
    """They come from an export, because opening a trace would make its label assisted."""
    return [json.loads(line) for line in api.get(f"{PROJECT}exports/traces/").text.splitlines()]


def true_ratings(api: httpx.Client) -> dict[str, list[int]]:
    ratings = {}
    for record in records(api):
        error, length = record["meta"]["first_error"], len(record["steps"])
        ratings[record["trace_id"]] = [1] * length if error is None else [1] * (error - 1) + [-1]
    return ratings


def submit(api: httpx.Client, given: dict[str, Any], ratings: list[int]) -> None:
    path = f"assignments/{given['assignment']}/submit/"
    api.post(path, json={"ratings": ratings}).raise_for_status()


def label_until_finished(api: httpx.Client, truth: dict[str, list[int]], pause: float = 0.3) -> int:
    """Return how many traces it took. The pause after each lets the worker plan the audit."""
    labelled, deadline = 0, time.monotonic() + 600
    while time.monotonic() < deadline:
        reply = api.post(f"{PROJECT}next/").raise_for_status()
        if reply.content:
            given = reply.json()
            submit(api, given, truth[given["trace"]["id"]])
            labelled += 1
        elif reply.headers["Steplabel-Queue"] == "finished":
            return labelled
        time.sleep(pause)
    raise TimeoutError(f"The demo is not finished after {labelled} labels.")
