from dataclasses import dataclass, field
from random import Random


@dataclass
class Working:
    """A solution being written. If it `slips`, it goes wrong once and carries the error on."""

    rng: Random
    slips: bool
    problem: str = ""
    answer: str = ""
    steps: list[str] = field(default_factory=list)
    fault: str | None = None
    first_error: int | None = None

    def pose(self, problem: str, answer: object) -> None:
        self.problem, self.answer = problem, str(answer)

    def say(self, step: str) -> None:
        self.steps.append(step)

    def plant(self, fault: str) -> None:
        """Record that the next step is the first wrong one."""
        self.fault, self.first_error = fault, len(self.steps) + 1

    def errs(self, fault: str, *, last_chance: bool = False) -> bool:
        """Decide whether the next step goes wrong."""
        if self.slips and self.fault is None and (last_chance or self.rng.random() < 0.35):
            self.plant(fault)
            return True
        return False

    def result(self, right: int, *, last_chance: bool = False) -> int:
        """Return the result of the next step's calculation, or a near miss."""
        if not self.errs("slip", last_chance=last_chance):
            return right
        misses = (-10, 10, -2, 2, 20) if right > 40 else (1, 2) if right < 4 else (-1, 1, 2)
        return right + self.rng.choice(misses)
