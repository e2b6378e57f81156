import sys
from itertools import islice
from typing import Any

import msgspec
from django.core.management.base import CommandParser

from annotate.errors import InvalidError
from annotate.machine.reward.examples import as_reward_trace
from annotate.management import reward_models
from annotate.management.base import SteplabelCommand, text
from annotate.management.trace_files import TraceFiles, add_reading_flags
from annotate.words import counted

_BATCH = 256


class Command(SteplabelCommand):
    help = "Score each step of the traces in a file, as JSON Lines."

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add("file", metavar="FILE", help="traces, as for import, or stepwise; - for stdin")
        add("--model", metavar="DIR", type=text, required=True, help="a folder or a hub name")
        add("--server", metavar="URL", type=text, help="a vLLM that serves --model for pooling")
        add("--key-variable", metavar="NAME", type=text, help="the variable that holds its key")
        add_reading_flags(parser)

    def run(self, **options: Any) -> None:
        files = TraceFiles(self, [options["file"]], options)
        model = reward_models.load_named(
            options["model"], options["server"], options["key_variable"]
        )
        readings, items, count, too_long = files.readings(), [], 0, 0
        while batch := list(islice(readings, _BATCH)):
            traces = [as_reward_trace(each.trace.problem, each.trace.steps or ()) for each in batch]
            for reading, trace, scores in zip(
                batch, traces, model.scorer.score(traces), strict=True
            ):
                record_id = reading.trace.seen[0].id
                item = {"id": record_id, "line": reading.line, "scores": scores.by_step(trace)}
                if scores.is_cut(trace):
                    item["too_long"], too_long = True, too_long + 1
                if self.wants_json:
                    items.append(item)
                else:
                    self.stdout.write(msgspec.json.encode(item).decode())
            count += len(batch)
        if not count:
            raise InvalidError("The file holds no trace to score.")
        if too_long:
            self.note(
                f"{counted(too_long, 'trace')} ran past the model's length limit. "
                "The steps beyond it have null for a score."
            )
        if self.wants_json:
            self.result({"items": items}, "")
        if files.rejected:
            sys.exit(1)
