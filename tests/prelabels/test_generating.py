import pytest

from annotate.models import ModelServer
from tests.support.model_server import RIGHT, WRONG, CutOff, Refusal

PROBLEMS = [
    {"problem": f"What is number {n}?", "answer": "42", "id": n, "level": 3} for n in range(2)
]
SAMPLES = [
    f"First this.\n\n{RIGHT}",
    {"reasoning_content": "Maybe \\boxed{42}?", "content": WRONG},
    CutOff(f"At length.\n\n{RIGHT}"),
    f"First this.\n\n{RIGHT}",
    " ",
]


@pytest.fixture
def generate(researcher, steplabel, model):
    researcher.upload(PROBLEMS)
    model.script = lambda asked, index: SAMPLES[index]
    command = ("generate", "--project", "maths", "--server", model.url, "--json")
    return lambda *flags: steplabel(*command, "--samples", 5, *flags)


def test_solutions_are_split_graded_and_queued(generate, researcher, annotator):
    result = generate("--limit", 1).json

    sound, thought = (each for each in researcher.export("traces") if each["steps"])
    assert (result["added"], result["duplicates"], result["cut_off"], result["empty"]) == (
        2,
        2,  # the empty one is drawn again, and comes back as the first
        1,
        0,
    )
    assert (sound["outcome"], sound["seen"][0]["count"]) == ("right", 3)
    assert sound["meta"].items() >= {"generator": "scripted", "problem_id": 0, "level": 3}.items()
    assert (thought["outcome"], [step["kind"] for step in thought["steps"]]) == (
        "wrong",
        ["thinking", "reasoning"],
    )
    assert annotator.ask().json()["trace"]["steps"] == ["First this.", RIGHT]


def test_a_second_run_pays_nothing_and_a_cut_off_solution_is_never_right(
    generate, researcher, model
):
    generate()
    paid = len(model.asked)

    again = generate("--set", "keep_cut_off=true").json

    assert (again["added"], again["tokens"], len(model.asked)) == (2, 0, paid)
    assert [each["outcome"] for each in researcher.find(meta="cut_off=true")] == ["unknown"] * 2
    assert "None of this project's problems" in generate("--without-traces").err


def test_a_refused_problem_fails_alone(generate, model):
    model.refuse = lambda asked: "number 0" in asked.text and Refusal(400, "Not that one.")

    result = generate()

    assert (result.status, result.json["failed"], result.json["added"]) == (1, 1, 2)
    assert "Not that one." in result.err


def test_the_page_shows_the_cost_and_then_starts_a_job(researcher, server, work):
    assert "no problems to solve" in researcher.page("generate/").text
    researcher.upload(PROBLEMS)
    form = {"samples": 3, "max_tokens": 99, "temperature": 1, "top_p": 1, "seed": 0}
    form["server"] = ModelServer.objects.get().pk

    refused = researcher.send_form("generate/", **form | {"samples": 0})
    costed = researcher.send_form("generate/", **form, start="unseen")
    assert researcher.jobs() == []
    started = researcher.send_form("generate/", **form, start=costed.context["choices"])
    work()

    assert "Give 1 or more." in refused.text
    assert "6 solutions to 2 problems" in costed.text
    assert (
        "Added 2 traces. 4 seen before. Answers: 6 right."
        in researcher.browser.get(started.url).text
    )
