"""Template filters, which every template has without `{% load %}`.

`rich` turns anyone's text into safe HTML.
"""

import re

import msgspec
from django import template
from django.utils.safestring import SafeString, mark_safe

from annotate.formats.records import Rating, StepKind
from annotate.rendering import markdown
from annotate.templatetags.wording import for_page
from annotate.words import pluralize, verdict_name
from inference.labellers.protocol import RATING_NAMES
from inference.text import spans

register = template.Library()
register.filter("counted", pluralize)  # Django has a filter called pluralize
register.filter("verdict_name", verdict_name)
register.filter("for_page", for_page)

_LOOKS_LIKE_TEX = re.compile(r"\\[a-zA-Z!,%$]|[\^_]")
_KIND_NAMES = {"tool_call": "Tool call", "user_turn": "User", "other": "Other block"}


@register.filter
def rich(text: str) -> SafeString:
    return mark_safe(markdown.to_html(text))


@register.filter
def rich_line(text: str) -> SafeString:
    """For text inside a line or a link, where no list, table or other link can go."""
    return mark_safe(markdown.to_html(text, inline=True))


@register.filter
def rich_answer(answer: str) -> SafeString:
    """Data sets write answers as bare TeX, with no delimiters."""
    is_bare_tex = _LOOKS_LIKE_TEX.search(answer) and not any(spans(answer))
    return rich_line(f"\\({answer}\\)" if is_bare_tex else answer)


@register.filter
def kind_name(kind: StepKind) -> str:
    return _KIND_NAMES.get(kind, kind.capitalize())


@register.filter
def rating_name(rating: Rating | None) -> str:
    return "" if rating is None else RATING_NAMES[rating]


@register.filter
def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}" if 0 < share < 0.1 else f"{share:.0%}"


@register.filter
def duration(seconds: int) -> str:
    if seconds < 90:
        return f"{max(seconds, 1)} s"
    return f"{round(seconds / 60)} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@register.filter
def in_percent(share: float) -> str:
    return f"{100 * share:.1f}"


@register.filter
def in_points(difference: float) -> str:
    return f"{round(100 * difference, 1) + 0:+.1f}".replace("-", "−")


@register.filter
def work_time(seconds: float | None) -> str:
    """Unlike a job's time, this can be unknown, negative or years long."""
    if seconds is None:
        return "–"
    size = round(abs(seconds))
    text = f"{size / 3600:,.0f} h" if size >= 100 * 3600 else duration(size) if size else "0 s"
    return f"−{text}" if seconds < 0 and size else text


@register.filter
def points(difference: float) -> str:
    return f"{round(100 * difference):+d}".replace("-", "−")


@register.filter
def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
