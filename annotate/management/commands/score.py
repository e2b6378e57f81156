import sys
from typing import Any

import msgspec
from django.core.management.base import CommandParser

from annotate.errors import InvalidError
from annotate.formats.limits import bounded_batches, encoded_size
from annotate.management import reward_models
from annotate.management.base import SteplabelCommand
from annotate.management.trace_files import TraceFiles, add_reading_flags
from annotate.reward_models.scorer_schemas import Scored
from annotate.reward_models.training_data import as_reward_trace
from annotate.words import pluralize

_BATCH, _BATCH_CHARACTERS = 256, 2_000_000


class Command(SteplabelCommand):
    help = "Give each trace in a file a score for each step and a reward, as JSON Lines."

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add("file", metavar="FILE", help="traces, in any format that import reads; - for stdin")
        reward_models.add_choice_flags(parser)
        reward_models.add_pooling_flags(parser)
        add_reading_flags(parser)

    def run(self, **options: Any) -> None:
        version = reward_models.version_named(options["project"], options["model"])
        files = TraceFiles(self, [options["file"]], options, version.project if version else None)
        model = reward_models.load_from_flags(version, options)
        readings, items, count, too_long = files.readings(), [], 0, 0
        for batch in bounded_batches(readings, encoded_size, _BATCH, _BATCH_CHARACTERS):
            traces = [as_reward_trace(each.trace.problem, each.trace.steps or ()) for each in batch]
            for reading, trace, scores in zip(
                batch, traces, model.scorer.score(traces), strict=True
            ):
                scored = Scored.of(trace, scores, model.aggregation)
                item = {"id": reading.trace.seen[0].id, "line": reading.line}
                item |= msgspec.to_builtins(scored)
                too_long += scored.too_long
                if self.wants_json:
                    items.append(item)
                else:
                    self.stdout.write(msgspec.json.encode(item).decode())
            count += len(batch)
        if not count:
            raise InvalidError("The file holds no trace to score.")
        if too_long:
            self.note(
                f"{pluralize(too_long, 'trace')} ran past the model's length limit. "
                "The steps beyond it have null for a score, and the trace has no reward."
            )
        if self.wants_json:
            self.result({"aggregation": model.aggregation, "items": items}, "")
        if files.rejected:
            sys.exit(1)
