"""Right answers, reached by wrong reasoning."""

from annotate.demo.working import Working

_FAULT = "right answer by wrong reasoning"


def cancelled_digits(w: Working) -> None:
    first, digit, last = w.rng.choice(((1, 6, 4), (2, 6, 5), (1, 9, 5)))
    top, bottom, times = 10 * first + digit, 10 * digit + last, w.rng.randint(3, 19)
    whole = last * times
    w.pose(rf"What is $\frac{{{top}}}{{{bottom}}}$ of ${whole}$?", first * times)
    w.say("It will be easier with the fraction in its lowest terms.")
    w.plant(_FAULT)
    w.say(
        f"The digit ${digit}$ appears above and below the line, so it cancels: "
        rf"$\frac{{{top}}}{{{bottom}}} = \frac{{{first}}}{{{last}}}$."
    )
    w.say(rf"Then $\frac{{{first}}}{{{last}}} \cdot {whole} = \boxed{{{first * times}}}$.")


def errors_that_cancel(w: Working) -> None:
    a, b, c = (w.rng.randint(24, 89) for _ in range(3))
    w.pose(
        f"A stall takes ${a} in the morning and ${b} in the afternoon, and pays ${c // 2} in rent. "
        "How many dollars are left?",
        a + b - c // 2,
    )
    w.say("What is left is the sum of the takings, less the rent.")
    w.plant(_FAULT)
    w.say(f"The takings are {a} + {b} = {a + b + 10}.")
    w.say(f"After the rent, {a + b + 10} - {c // 2} = {a + b - c // 2}.")
    w.say(f"The answer is ${a + b - c // 2}.")


TEMPLATES = (cancelled_digits, errors_that_cancel)
