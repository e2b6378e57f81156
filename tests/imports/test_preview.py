"""The preview lets a person correct each guess, and promises only what the import will do."""

import pytest

from tests.support.forms import form_in
from tests.support.records import golden, judged, numbered, rated
from tests.support.saved import as_csv, as_xlsx

COVER = [["Round 3 of the evaluation", None], ["Prepared by", "The team"], ["Version", "2"]]
ODD_NAMES = [["Aufgabe", "Antwort"], *[[f"What is {n} + 1?", f"It is {n + 1}."] for n in range(9)]]
WITH_EFFORT = [["Task", "Reply", "Reasoning"], ["What is 1 + 1?", "One and one.\n\nSo 2.", "High"]]
MAPPED = "map=problem%3DTask&map=response%3DReply"
COUNTS = ("added", "duplicates", "annotations", "suggestions", "gold")


def steps_of(record):
    return [step["text"] for step in record["steps"]]


def test_a_workbooks_sheets_are_offered_and_the_chosen_one_is_imported(researcher, work):
    first, second = ([["problem", "response"], [name, "So 2."]] for name in ("First", "Second"))
    address = researcher.preview(as_xlsx(Cover=COVER, A=first, B=second), "a.xlsx")

    page = researcher.browser.get(address)
    chosen = form_in(page, "Update the preview").send(sheet="B")
    form_in(chosen, "Import").send()
    work()

    assert [name for name, _ in page.context["form"].fields["sheet"].choices][1:] == [
        "Cover",
        "A",
        "B",
    ]
    assert [each["problem"] for each in researcher.export("traces")] == ["Second"]


def test_a_cover_is_passed_over_and_named_even_if_no_column_is_known(researcher):
    [fault, *_] = researcher.upload(as_xlsx(Cover=COVER, Data=ODD_NAMES))["rejected"]

    assert "The sheet “Data” was read, not “Cover”" in fault["reason"]


def test_an_empty_sheet_names_the_others(researcher):
    report = researcher.upload(as_xlsx(Cover=COVER[:1], Data=ODD_NAMES), "sheet=Cover")

    assert "not “Data”" in report["rejected"][0]["reason"]


def test_fields_chosen_on_one_sheet_lapse_on_another(researcher):
    usual = [["problem", "response"], ["Sum", "So 2."]]
    address = researcher.preview(as_xlsx(Odd=ODD_NAMES, Usual=usual), "a.xlsx")
    chosen = {"map_problem": "Aufgabe", "ignore": "Antwort"}

    assert "Would add 1 trace" in researcher.browser.post(address, chosen | {"sheet": "Usual"}).text


@pytest.mark.parametrize("way", ["page", "command", "api"])
def test_a_guessed_column_can_be_switched_off(researcher, steplabel, write, work, way):
    content = as_csv(WITH_EFFORT)
    if way == "page":
        chosen = {"map_problem": "Task", "map_response": "Reply", "ignore": "Reasoning"}
        researcher.import_on_page(content, "a.csv", **chosen)
        work()
    elif way == "command":
        flags = ("--map", "problem=Task", "--map", "response=Reply", "--ignore", "reasoning")
        steplabel("import", write(content, "a.csv"), "--project", "maths", *flags)
    else:
        assert researcher.upload(content, f"{MAPPED}&ignore=Reasoning")["warnings"] == {}

    [trace] = researcher.export("traces")
    assert steps_of(trace) == ["One and one.", "So 2."]
    assert trace["meta"] == {"Reasoning": "High"}


def test_a_guess_says_how_to_switch_it_off_and_a_wrong_name_is_reported(researcher):
    warnings = " ".join(
        researcher.upload(as_csv(WITH_EFFORT), f"{MAPPED}&ignore=Reson")["warnings"]
    )

    assert "--ignore switches one off" in warnings
    assert "The record has no `Reson` to ignore." in warnings


def test_fields_under_our_own_names_can_be_ignored_too(researcher):
    researcher.upload([numbered(1)[0] | {"answer": "7", "id": 3}], "ignore=answer&ignore=id")

    [trace] = researcher.export("traces")
    assert (trace.get("answer"), trace.get("id")) == (None, None)
    assert trace["meta"] == {"answer": "7", "id": 3}


def test_a_second_preview_of_a_file_promises_no_labels(researcher):
    records = [*judged(6, labelled=4)[0], *golden(2)]
    first = researcher.browser.get(researcher.preview(records)).text
    researcher.upload(records)

    second = researcher.browser.get(researcher.preview(records)).text

    assert "Would add 8 traces, 4 annotations, 18 suggestions. 2 traces as gold." in first
    assert "Would add 0 traces. 8 traces seen before." in second


def test_a_dry_run_counts_what_the_import_then_adds(researcher):
    old, new = numbered(2)
    researcher.upload([rated([1, 1, 1], record=old), *judged(1)[0]])
    twice = rated([-1], record=new)
    records = [rated([1, 1, 1], [1, -1], record=old), twice, twice, *judged(3)[0]]

    promised, done = researcher.upload(records, "dry_run=true"), researcher.upload(records)

    assert [promised[name] for name in COUNTS] == [done[name] for name in COUNTS] == [2, 4, 2, 6, 0]
