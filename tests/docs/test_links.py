"""Every link, image and anchor in the docs leads somewhere, as GitHub would follow it."""

import re
from collections import Counter
from functools import cache
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]


@cache
def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def anchors_of(page):
    """GitHub lowers a heading, drops its punctuation, hyphenates it, and numbers repeats."""
    tokens, seen = tokens_of(page), Counter()
    for opening, heading in pairwise(tokens):
        if opening.type == "heading_open":
            text = "".join(t.content for t in heading.children if t.type in ("text", "code_inline"))
            anchor = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def links_of(page):
    """Yield each address inside the repository, with the file and the anchor that it names."""
    for token in (each for block in tokens_of(page) for each in block.children or [block]):
        addresses = [token.attrs[name] for name in ("href", "src") if name in token.attrs]
        if token.type.startswith("html"):
            addresses += re.findall(r'(?:href|src|srcset)="(.*?)"', token.content)
        for address in addresses:
            parts = urlsplit(address)
            if not (parts.scheme or parts.netloc):
                target = (page.parent / unquote(parts.path)).resolve() if parts.path else page
                yield address, target, unquote(parts.fragment)


def broken_links(root):
    return [
        f"{page.relative_to(root)}: {address}"
        for page in sorted([*root.glob("*.md"), *root.glob("docs/**/*.md")])
        for address, target, anchor in links_of(page)
        if not (target.exists() and target.is_relative_to(root))
        or (anchor and target.suffix == ".md" and anchor not in anchors_of(target))
    ]


def unlisted_pages(root):
    index = root / "docs/README.md"
    listed = {index, *(target for _, target, _ in links_of(index))}
    return sorted(str(page.relative_to(root)) for page in set(root.glob("docs/**/*.md")) - listed)


def test_no_link_is_broken():
    assert broken_links(ROOT) == []


def test_the_index_lists_every_page():
    assert unlisted_pages(ROOT) == []


def test_the_checks_find_each_kind_of_fault_and_nothing_else(tmp_path):
    pages = {
        "README.md": '[gone](docs/gone.md) ![gone](docs/gone.png) <img src="lost.png">',
        "docs/README.md": (
            "# Index\n\n| page |\n|---|\n| [gone](a/b.md#gone) |\n\n[gone](#nowhere) [ok](#index)\n"
            "[ok](a/b.md#a-traces-pass_mark-and---flag) [ok](a/b.md#twice-1) [ok](../README.md)\n"
            "[ok](https://example.org/x.md) `[code](x.md)` [gone](a/b.md#comment) [gone](../..)"
        ),
        "docs/a/b.md": (
            "# A trace's `pass_mark`, and --flag\n## Twice\n## Twice\n```sh\n# comment\n```"
        ),
        "docs/a/unlisted.md": "# Unlisted",
    }
    root = tmp_path.resolve()
    (root / "docs/a").mkdir(parents=True)
    for name, text in pages.items():
        (root / name).write_text(text)

    assert broken_links(root) == [
        "README.md: docs/gone.md",
        "README.md: docs/gone.png",
        "README.md: lost.png",
        "docs/README.md: a/b.md#gone",
        "docs/README.md: #nowhere",
        "docs/README.md: a/b.md#comment",
        "docs/README.md: ../..",
    ]
    assert unlisted_pages(root) == ["docs/a/unlisted.md"]
