"""The formats that can be imported. A record goes to the first reader that claims it."""

from annotate.formats import processbench, stepwise, traces
from annotate.formats.prm800k import reader as prm800k
from annotate.formats.protocol import Reader

READERS = {
    "prm800k": Reader("PRM800K", prm800k.claims, prm800k.read),
    "processbench": Reader("ProcessBench", processbench.claims, processbench.read),
    "stepwise": Reader("Stepwise", stepwise.claims, stepwise.read),
    "traces": Reader("Steplabel traces", traces.claims, traces.read),
}
