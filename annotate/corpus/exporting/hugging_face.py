"""The Hugging Face folder: a Parquet file for each split that has labels, and a card."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import get_args

from annotate.corpus.exporting.card import Census, card_of, file_of
from annotate.corpus.exporting.material import Material
from annotate.errors import InvalidError
from annotate.formats.data_sets import parquet_rows
from annotate.formats.records import Json, Split
from annotate.formats.zipping import zipped

_NO_COMPLETIONS = "rows with empty `completions`, as their first step is unrated"


def zipped_folder(material: Material) -> Iterator[bytes]:
    if next(material.labelled(), None) is None:
        label = "a blind label" if material.options.blind_only else "a label"
        raise InvalidError(f"None of these traces has {label}, and an empty folder would not load.")
    return zipped(_files(material))


def _files(material: Material) -> Iterator[tuple[str, Iterator[bytes]]]:
    census = Census()
    for split in [material.options.split] if material.options.split else get_args(Split):
        rows = _rows(material, split, census)
        # `load_dataset` fails on an empty split.
        if first := next(rows, None):
            yield file_of(split), parquet_rows.chunks(chain([first], rows))
    yield "README.md", iter([card_of(material, census).encode()])


def _rows(material: Material, split: Split, census: Census) -> Iterator[Json]:
    # What the stepwise columns lose, the others hold.
    writing = replace(material.writing, losses=Counter())
    for trace, label in material.labelled(split):
        material.count([trace], label.source, is_named=True)
        census.add(trace, label)
        row = parquet_rows.write(trace, label, writing)
        material.writing.lose(_NO_COMPLETIONS, not row["completions"])
        yield row
