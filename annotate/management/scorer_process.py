"""Where the scorer's process starts. Imports no models, for a spawned process has no Django yet."""

import signal
import socket
import threading

from annotate.management.consumer import settle_in


def main(listener: socket.socket, parent: int) -> None:
    settle_in(parent)
    from annotate.scoring.service import Scorer

    with Scorer(listener) as scorer:
        signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=scorer.shutdown).start())
        scorer.serve_forever(0.1)
