"""The faults that a running site is put through."""

import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

from tests.support.harness import small_disk
from tests.support.harness.deployment import Deployment
from tests.support.harness.services import Service

MODEL_TIMEOUT_SECONDS = 2


@dataclass
class FaultInjector:
    running: Deployment
    web: Service
    workers: Sequence[Service]
    scheduler: Service
    model: Service
    disk: Path
    rng: Random

    def faults(self) -> dict[str, Callable[[], None]]:
        postgresql, redis = self.running.postgresql, self.running.redis
        faults: dict[str, Callable[[], None]] = {
            "web killed": self.web.kill,
            "worker killed": self._kill_workers,
            "scheduler killed": self.scheduler.kill,
            "disk full": self._fill_disk,
            "model server hung": self._hang_model,
            "model server dropped": self.model.kill,
        }
        if postgresql and redis:
            faults["PostgreSQL crashed"] = postgresql.kill
            faults |= {"Redis emptied": redis.empty, "Redis killed": redis.kill}
        return faults

    def restart_what_ended(self) -> None:
        """As a container's restart policy would. Nothing that still runs is helped."""
        others = (self.running.postgresql, self.running.redis, self.model)
        for service in (*filter(None, others), self.web, *self.workers, self.scheduler):
            if service.has_ended:
                service.kill()
                service.start()
                service.wait_until_ready()

    def _kill_workers(self) -> None:
        """Sometimes all, for one alone may be idle."""
        for worker in self.rng.sample(self.workers, self.rng.randint(1, len(self.workers))):
            worker.kill()

    def _fill_disk(self) -> None:
        with small_disk.full(self.disk):
            time.sleep(2)

    def _hang_model(self) -> None:
        self.model.send(signal.SIGSTOP)
        time.sleep(MODEL_TIMEOUT_SECONDS + 1)
        self.model.send(signal.SIGCONT)
