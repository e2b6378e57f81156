import re
from pathlib import Path

import pytest

from annotate.api.urls import urlpatterns
from scripts import reference

ROOT = Path(__file__).parents[2]


def page(name):
    return (reference.FOLDER / name).read_text(encoding="utf-8")


@pytest.mark.parametrize("name", reference.PAGES)
def test_a_generated_page_matches_the_code(name):
    assert page(name) == reference.current_text(name), f"{name} is stale. Run `make docs`."


def test_every_environment_variable_that_the_code_names_is_described():
    packages = ("steplabel", "annotate", "inference", "training")
    source = "".join(p.read_text("utf-8") for each in packages for p in (ROOT / each).rglob("*.py"))

    named = set(re.findall(r'"((?:STEPLABEL|AWS)_[A-Z0-9_]+)"', source))

    assert "STEPLABEL_HOME" in named
    assert named - set(re.findall(r"`(\w+)`", page("settings.md"))) == set()


def test_every_route_is_described():
    def shape(path):
        return re.sub(r"<.*?>|\{.*?\}", "*", path).removeprefix("v1/").removeprefix("projects/*/")

    described = {shape(path) for path in re.findall(r"`(?:[A-Z, ]+ )?(\S+)`", page("api.md"))}

    assert {shape(str(each.pattern)) for each in urlpatterns} - described - {""} == set()
