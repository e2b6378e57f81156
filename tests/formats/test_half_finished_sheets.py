"""What a spreadsheet does to labels and answers: empty cells, headers, percentages and dates."""

import datetime
import io

import openpyxl
import pytest

SHEET = 'problem,response,annotator,{}\nP1,"a\n\nb",kim,2\nP2,"a\n\nb",kim,\nP3,"a\n\nb",kim,0\n'


def labels(person):
    return [each["label"] and each["label"]["ratings"] for each in person.export("traces")]


def workbook(*answers, corner=(1, 1)):
    """Each answer is a value and its number format."""
    book, file, (top, left) = openpyxl.Workbook(), io.BytesIO(), corner
    rows = [["problem", "response", "answer", "added"]]
    rows += [[f"P{n}", "So.", v, datetime.date(2024, 3, 1)] for n, (v, _) in enumerate(answers)]
    for at, row in enumerate(rows):
        for column, value in enumerate(row, left):
            book.active.cell(top + at, column, value)
    for at, (_, shown_as) in enumerate(answers, 1):
        book.active.cell(top + at, left + 2).number_format = shown_as
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize(
    "header",
    ["first_error_from_1", "First Error From 1", "firstErrorFrom1", "First error (from 1)"],
)
def test_an_empty_first_error_is_unlabelled_and_the_report_names_the_flag(researcher, header):
    report = researcher.upload(SHEET.format(header))

    assert labels(researcher) == [[1, -1], None, [1, 1]]
    assert [n for said, n in report["warnings"].items() if "--empty-means-no-error" in said] == [1]


def test_the_flag_makes_an_empty_first_error_no_error(researcher):
    researcher.upload(SHEET.format("first_error_from_1"), "empty_means_no_error=true")

    assert labels(researcher) == [[1, -1], [1, 1], [1, 1]]


@pytest.mark.parametrize(
    "record",
    [
        {
            "question": "P",
            "model_output_steps": ["a"],
            "model_output_solution_first_error_step": "",
        },
        {"problem": "P", "steps": ["a"], "ratings": None, "first_error": None, "finish_reason": ""},
    ],
)
def test_an_empty_first_error_is_unlabelled_in_a_data_sets_layout_too(researcher, record):
    researcher.upload([record])

    assert labels(researcher) == [None]


def test_a_label_that_only_looks_like_processbenchs_is_no_ones_annotation(researcher):
    report = researcher.upload([{"problem": "P", "steps": ["a", "b"], "label": 1}])

    assert (report["annotations"], report["suggestions"]) == (0, 1)


@pytest.mark.parametrize("corner", [(1, 1), (3, 2)])
def test_an_answer_shown_as_a_percentage_is_one(researcher, corner):
    shown = [(0.25, "0%"), (0.07, "0.0%"), (0.25, "0.00"), (25, '0"%"'), ("25%", "0%")]

    researcher.upload(workbook(*shown, corner=corner))

    answers = [each["answer"] for each in researcher.export("traces")]
    assert answers == ["25%", "7%", "0.25", "25", "25%"]


def test_an_answer_that_became_a_date_is_rejected_with_the_cause(researcher):
    made = [(datetime.date(2025, 1, 2), "d-mmm"), (datetime.time(3, 4), "h:mm")]

    report = researcher.upload(workbook(*made, ("2025-01-02", "@")))
    from_csv = researcher.upload("problem,response,answer\nP,So.,2-Jan\n")

    assert [each["line"] for each in report["rejected"]] == [2, 3]
    for rejection in (*report["rejected"], *from_csv["rejected"]):
        assert "which a spreadsheet makes of 1/2" in rejection["reason"]
    assert (report["added"], from_csv["added"]) == (1, 0)


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (",,5", "The problem is empty."),
        ("Total,,5", "“Total” looks like a row of totals"),
        ("GRAND TOTAL:,,5", "“GRAND TOTAL:” looks like a row of totals"),
    ],
)
@pytest.mark.parametrize("header", ["problem,response,answer", "Question,Output,Ground truth"])
def test_a_row_of_totals_is_rejected_with_the_cause(researcher, header, row, reason):
    report = researcher.upload(f"{header}\nSum,It is 2.,2\nTotal 1 and 2,,3\n{row}\n")

    [rejection] = report["rejected"]
    assert rejection["line"] == 4
    assert rejection["reason"].startswith(reason)
    assert [each["problem"] for each in researcher.export("traces")] == ["Sum", "Total 1 and 2"]


def test_step_rows_with_no_text_are_rejected_unless_they_are_an_export(researcher):
    rows = "problem,step,text\na,P,1,\na,P,2,\n"

    [rejection] = researcher.upload(f"id,{rows}")["rejected"]

    assert "`text` is empty in every row" in rejection["reason"]
    assert researcher.upload(f"trace_id,{rows}")["added"] == 1
