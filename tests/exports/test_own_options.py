"""A format declares its options once, and every entry point offers them."""

from argparse import ArgumentParser
from typing import Annotated, Literal

import pytest
from msgspec import Meta

from annotate.exports.exporter import Exporter
from annotate.exports.registry import EXPORTERS, exporter_for, options_of_all
from annotate.formats.json_values import convert
from annotate.management.arguments import add_flags, from_flags
from annotate.options import as_query, from_query
from annotate.views.struct_forms import form_fields, given_values
from tests.support.records import numbered, rated


class Trial(Exporter):
    title = "Trial"
    description = "It has an option of each kind."

    least: Annotated[int, Meta(ge=0, description="at least 5% of something")] = 2
    share: float | None = None
    shuffle: bool = False
    strip: bool = True
    style: Literal["plain", "chat"] = "plain"
    prefix: str = "Step"
    tags: list[str] = []


CHOSEN = Trial(0, 0.5, True, False, "chat", "S", ["a", "b"])
TrialOptions = options_of_all({"trial": Trial})


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(EXPORTERS, "trial", Trial)


def test_options_of_each_kind_arrive_from_flags():
    parser = ArgumentParser()
    add_flags(parser, TrialOptions)
    flags = "--least 0 --share 0.5 --shuffle --strip false --style chat --prefix S"
    flags += " --tags a --tags b"

    given = vars(parser.parse_args(flags.split()))

    assert exporter_for("trial", from_flags(given, TrialOptions)) == CHOSEN
    assert exporter_for("trial", from_flags(vars(parser.parse_args([])), TrialOptions)) == Trial()
    assert "in trial: at least 5% of something; default: 2" in " ".join(
        parser.format_help().split()
    )


def test_options_of_each_kind_arrive_from_a_form_through_a_query(rf):
    typed = {"least": "0", "share": "0.5", "shuffle": "on", "style": "chat"}
    typed |= {"prefix": "S", "tags": "a, b"}
    cleaned = {name: field.clean(typed.get(name)) for name, field in form_fields(Trial).items()}

    query = as_query(convert(given_values(cleaned), TrialOptions))

    assert (
        exporter_for("trial", from_query(rf.get(f"/?{query}").GET.lists(), TrialOptions)) == CHOSEN
    )


def test_the_page_draws_the_options_of_a_new_format(researcher, trace):
    page = researcher.page("export/").text

    assert [name for name in Trial.__struct_fields__ if f'name="trial.{name}"' not in page] == []
    assert "At least 5% of something" in page


def test_the_api_describes_an_option_and_ignores_it_in_other_formats(researcher):
    researcher.upload([rated([1, 1, 1], record=numbered(1)[0])])
    paths = researcher.api.get("/api/v1/schema/?format=json").json()["paths"]

    route = paths["/api/v1/projects/{slug}/exports/{format_name}/"]["get"]
    [stages] = [each for each in route["parameters"] if each["name"] == "stages"]

    assert stages["description"].startswith("in reverse-curriculum")
    assert (stages["schema"]["default"], stages["schema"]["minimum"]) == (5, 2)
    assert researcher.export("stepwise", "stages=3") == researcher.export("stepwise") != []


def test_two_formats_cannot_give_one_option_two_meanings():
    class Other(Exporter):
        least: bool = False

    with pytest.raises(TypeError, match=r"Other\.least: another option has that name"):
        options_of_all({"trial": Trial, "other": Other})
