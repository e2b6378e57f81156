"""The export page leads with the usual formats, shows the first rows, and says what to do next."""

import re

import pytest

from annotate.exports.registry import EXPORTERS
from tests.support.records import numbered, rated, suggested, sums


def preview(researcher, format_name, query=""):
    return researcher.page(f"export/preview/?format={format_name}&neutral=true&{query}")


def test_four_formats_come_before_the_folded_ones(researcher, trace):
    leading, folded = researcher.page("export/").text.split("<details>\n", 1)
    formats = re.compile(r'name="format" value="([^"]+)"')

    assert formats.findall(leading) == ["prm800k", "stepwise", "csv", "traces"]
    assert {*formats.findall(leading), *formats.findall(folded)} == set(EXPORTERS)


def test_the_first_three_rows_are_shown_unasked(researcher):
    researcher.upload(sums(5))

    page = researcher.page("export/").text

    assert re.findall(r"Add to (\d), three times", page) == ["0", "1", "2"]


@pytest.mark.parametrize("format_name", EXPORTERS)
def test_the_preview_counts_what_the_download_holds(researcher, format_name):
    researcher.upload(sums(5))

    counted = preview(researcher, format_name).context["counted"]

    report = researcher.get(f"exports/{format_name}/report/").json()
    assert (counted["report"].rows, counted["report"].losses) == (report["rows"], report["losses"])
    assert len(counted["rows"]) == min(3, report["rows"])


@pytest.mark.parametrize("format_name", ["csv", "traces", "huggingface"])
def test_a_row_is_shortened_and_stays_text(researcher, format_name):
    researcher.upload([rated([1], record={"problem": "<img src=x>" + "y" * 999, "steps": ["a"]})])

    page = preview(researcher, format_name).text

    assert "&lt;img src=x&gt;yyy" in page
    assert "y" * 200 not in page


def test_a_project_with_no_traces_offers_the_import(researcher):
    page = researcher.page("export/").text

    assert "Import traces" in page
    assert "Download" not in page


def test_a_project_with_no_labels_offers_its_traces_and_the_ways_to_labels(researcher):
    researcher.upload([suggested([1, 1, -1], record=each) for each in numbered(2)])

    first, empty = researcher.page("export/").text, preview(researcher, "stepwise").text

    assert "2 rows from 2 traces" in first
    assert "choose their source above" in empty
    assert 'href="/projects/maths/label/">start labelling' in empty
    assert "2 rows" in preview(researcher, "stepwise", "machine_labels=machine-1").text


def test_only_the_chosen_formats_options_are_checked(researcher, trace):
    wrong = "reverse-curriculum.stages=1"

    assert "Give 2 or more" in preview(researcher, "reverse-curriculum", wrong).text
    assert "3 rows" in preview(researcher, "csv", wrong).text
