"""What a person can say about a file to import: the same on the page, the command and the API."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta, Struct

from annotate.errors import InvalidError
from annotate.formats.protocol import LabelledBy
from annotate.formats.reading import ReadOptions, parse_mapping
from annotate.formats.records import Split
from annotate.formats.splitting import Method, SplitRule, check_rule
from annotate.models import Project


@dataclass(frozen=True)
class ImportOptions(ReadOptions):
    split: Split | None = None
    without_labels: bool = False
    gold: bool = False


class ImportChoices(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    format: Annotated[str | None, Meta(description="default: told from the content")] = None
    map: Annotated[list[str], Meta(description="OURS=THEIRS, as in problem=question")] = []
    encoding: Annotated[str | None, Meta(description="default: UTF-8, -16 or -32")] = None
    delimiter: Annotated[str | None, Meta(description="between a table's cells")] = None
    sheet: Annotated[str | None, Meta(description="of a workbook")] = None
    labelled_by: Annotated[
        LabelledBy | None, Meta(description="who made the labels, where the file does not say")
    ] = None
    empty_means_no_error: Annotated[
        bool, Meta(description="an empty first error means that all steps are correct")
    ] = False
    splitting: Annotated[
        Method | None, Meta(description="how to cut raw responses; default: as the project does")
    ] = None
    split_pattern: Annotated[
        str, Meta(max_length=500, description="a regular expression at which steps start")
    ] = ""
    split: Annotated[Split | None, Meta(description="default: 80/10/10 by problem")] = None
    without_labels: Annotated[bool, Meta(description="leave out the file's labels")] = False
    gold: Annotated[bool, Meta(description="make the labelled traces gold")] = False

    def options(self, project: Project | None) -> ImportOptions:
        rule = project.split_rule if project else SplitRule()
        if self.splitting or self.split_pattern:
            rule = SplitRule(self.splitting or "pattern", self.split_pattern or rule.pattern)
            check_rule(rule)
        if self.gold and (self.without_labels or self.labelled_by == "machine"):
            raise InvalidError("Gold takes its keys from the labels that people gave in the file.")
        return ImportOptions(
            splitting=rule,
            labelled_by="people" if self.gold else self.labelled_by,
            empty_means_no_error=self.empty_means_no_error,
            gold=self.gold,
            format=self.format,
            encoding=self.encoding,
            delimiter=self.delimiter,
            sheet=self.sheet,
            mapping=parse_mapping(self.map),
            split=self.split,
            without_labels=self.without_labels,
        )
