"""Break a site in every way while people label and jobs run, and see what it kept.

python -m benchmarks.faults [--database postgresql] [--faults 300] [--seed 0]

It mounts a small file system to fill, so it needs root or sudo.
"""

import json
import sys
from argparse import ArgumentParser

from tests.support.harness.deployment import DATABASES
from tests.support.harness.faults import measure


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--database", choices=DATABASES, default="postgresql")
    parser.add_argument("--faults", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    outcome = measure(**vars(parser.parse_args()))
    print(json.dumps(vars(outcome), indent=2))
    sys.exit(bool(outcome.broken_promises))


if __name__ == "__main__":
    main()
