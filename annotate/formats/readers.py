"""The formats that can be imported. A record goes to the first reader that claims it."""

from annotate.formats import traces
from annotate.formats.chats import reader as chats
from annotate.formats.data_sets import (
    bigbench_mistake,
    code_problems,
    deltabench,
    gsm8k,
    math_problems,
    math_shepherd,
    mr_gsm8k,
    multi_annotator,
    omegaprm,
    prmbench,
    processbench,
    rlhflow,
    samples,
    stepwise,
)
from annotate.formats.prm800k import flat as prm800k_flat
from annotate.formats.prm800k import reader as prm800k
from annotate.formats.protocol import Reader
from annotate.formats.tables import table

READERS = {
    "prm800k": Reader("PRM800K", prm800k.claims, prm800k.read),
    "prm800k_flat": Reader("PRM800K, flattened", prm800k_flat.claims, prm800k_flat.read),
    "processbench": Reader("ProcessBench", processbench.claims, processbench.read),
    "stepwise": Reader("Stepwise", stepwise.claims, stepwise.read),
    "math_shepherd": Reader("Math-Shepherd", math_shepherd.claims, math_shepherd.read),
    "rlhflow": Reader("RLHFlow", rlhflow.claims, rlhflow.read),
    "bigbench_mistake": Reader("BIG-Bench Mistake", bigbench_mistake.claims, bigbench_mistake.read),
    "prmbench": Reader("PRMBench", prmbench.claims, prmbench.read),
    "mr_gsm8k": Reader("MR-GSM8K or MR-MATH", mr_gsm8k.claims, mr_gsm8k.read),
    "deltabench": Reader("DeltaBench", deltabench.claims, deltabench.read),
    "multi_annotator": Reader("Several annotators", multi_annotator.claims, multi_annotator.read),
    "omegaprm": Reader("OmegaPRM", omegaprm.claims, omegaprm.read),
    "samples": Reader("Several samples a problem", samples.claims, samples.read),
    "chats": Reader("Chats and agent runs", chats.claims, chats.read),
    "gsm8k": Reader("GSM8K", gsm8k.claims, gsm8k.read),
    "math": Reader("MATH", math_problems.claims, math_problems.read),
    "code": Reader("HumanEval or MBPP", code_problems.claims, code_problems.read),
    "traces": Reader("Steplabel traces", traces.claims, traces.read),
    "table": Reader("Any other table", table.claims, table.read),
}
