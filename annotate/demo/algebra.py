"""Problems in LaTeX, with each of the delimiters that models use."""

from fractions import Fraction
from math import comb

from annotate.demo.working import Working


def tex(value: Fraction) -> str:
    if value.denominator == 1:
        return str(value.numerator)
    return rf"\frac{{{value.numerator}}}{{{value.denominator}}}"


def linear(w: Working) -> None:
    a, b, x = w.rng.randint(5, 9), w.rng.randint(2, 6), w.rng.randint(7, 15)
    c = w.rng.randint(2, a - 2)
    d = a * (x + b) - c * x
    w.pose(f"Solve ${a}(x + {b}) = {c}x + {d}$ for $x$.", x)
    constant = b if w.errs("algebra") else a * b
    w.say(f"Expand the left side: ${a}x + {constant} = {c}x + {d}$.")
    w.say(f"Take ${c}x$ from both sides: ${a - c}x + {constant} = {d}$.")
    right = d + constant if w.errs("algebra", last_chance=True) else d - constant
    w.say(f"Move the constant across: ${a - c}x = {right}$.")
    w.say(rf"Divide by ${a - c}$ to get $x = \boxed{{{tex(Fraction(right, a - c))}}}$.")


def roots(w: Working) -> None:
    p, q = sorted(w.rng.sample(range(2, 14), 2))
    w.pose(
        rf"The roots of \(x^2 - {p + q}x + {p * q} = 0\) are \(r\) and \(s\). Find \(r^2 + s^2\).",
        p * p + q * q,
    )
    w.say(rf"By Vieta's formulas, \(r + s = {p + q}\) and \(rs = {p * q}\).")
    factor, term = (1, "rs") if w.errs("formula") else (2, "2rs")
    w.say(rf"Write the sum of squares in those terms: \[r^2 + s^2 = (r + s)^2 - {term}.\]")
    w.say(rf"Here \((r + s)^2 = {p + q}^2 = {(square := w.result((p + q) ** 2))}\).")
    total = w.result(square - factor * p * q, last_chance=True)
    w.say(rf"Hence \[r^2 + s^2 = {square} - {factor * p * q} = \boxed{{{total}}}.\]")


def marbles(w: Working) -> None:
    red, blue = w.rng.randint(4, 9), w.rng.randint(3, 9)
    n = red + blue
    w.pose(
        f"A bag holds {red} red and {blue} blue marbles. Two are drawn without replacement. "
        "What is the probability that they have the same colour?",
        tex(Fraction(comb(red, 2) + comb(blue, 2), comb(n, 2))),
    )
    w.say(
        rf"There are $\binom{{{n}}}{{2}} = {(pairs := w.result(comb(n, 2)))}$ equally likely pairs."
    )
    w.say(rf"Of these, $\binom{{{red}}}{{2}} = {(reds := w.result(comb(red, 2)))}$ are both red.")
    blues = w.result(comb(blue, 2), last_chance=True)
    w.say(rf"Likewise $\binom{{{blue}}}{{2}} = {blues}$ are both blue.")
    w.say(f"The two cases cannot happen together, so they add up to ${reds + blues}$ pairs.")
    chance = tex(Fraction(reds + blues, pairs))
    w.say(rf"The probability is $$\frac{{{reds} + {blues}}}{{{pairs}}} = \boxed{{{chance}}}.$$")


def integral(w: Working) -> None:
    a, b, top = w.rng.randint(2, 5), w.rng.randint(2, 7), w.rng.randint(2, 5)
    w.pose(
        rf"Evaluate $\displaystyle\int_0^{top} \left({3 * a}x^2 + {2 * b}x\right)\,dx$.",
        a * top**3 + b * top**2,
    )
    w.say(r"Integrate term by term, with $\int x^n\,dx = \frac{x^{n+1}}{n+1}$.")
    b = 2 * b if w.errs("formula") else b
    w.say(f"An antiderivative is $F(x) = {a}x^3 + {b}x^2$.")
    cubic = w.result(a * top**3, last_chance=True)
    value = cubic + b * top**2
    w.say(
        "At the upper limit,\n\\begin{align*}\n"
        rf"F({top}) &= {a} \cdot {top}^3 + {b} \cdot {top}^2 \\"
        f"\n&= {cubic} + {b * top**2} = {value}.\n\\end{{align*}}"
    )
    w.say(rf"Since $F(0) = 0$, the integral is $\boxed{{{value}}}$.")


def determinant(w: Working) -> None:
    a, b, c, d = w.rng.sample(range(2, 13), 4)
    matrix = rf"\begin{{pmatrix}} {a} & {b} \\ {c} & {d} \end{{pmatrix}}"
    w.pose(rf"Let $A = {matrix}$. Find $\det(3A)$.", 9 * (a * d - b * c))
    w.say(rf"The main diagonal gives ${a} \cdot {d} = {(main := w.result(a * d))}$.")
    w.say(rf"The other diagonal gives ${b} \cdot {c} = {(other := w.result(b * c))}$.")
    w.say(rf"So $\det A = {main} - {other} = {main - other}$.")
    scale = 3 if w.errs("formula", last_chance=True) else 9
    w.say(rf"Multiplying a $2 \times 2$ matrix by $3$ multiplies its determinant by ${scale}$.")
    w.say(rf"Therefore $\det(3A) = \boxed{{{scale * (main - other)}}}$.")


def inequality(w: Working) -> None:
    a, b, bound = w.rng.randint(2, 7), w.rng.randint(3, 20), w.rng.randint(3, 12)
    c = b - a * bound
    w.pose(f"What is the least integer $x$ for which ${b} - {a}x<{c}$?", bound + 1)
    w.say(f"Take ${b}$ from both sides: $-{a}x<{c - b}$.")
    forgets = w.errs("algebra")
    w.say(f"Divide both sides by $-{a}$: $x{'<' if forgets else '>'}{bound}$.")
    least = bound - 1 if forgets else bound if w.errs("logic", last_chance=True) else bound + 1
    w.say(f"The integer nearest to ${bound}$ that satisfies this is ${least}$.")
    w.say(f"# Answer\n\n{least}")


def triangle(w: Working) -> None:
    m = w.rng.randint(2, 6)
    n, k = w.rng.randint(1, m - 1), w.rng.randint(1, 2)
    a, b, c = k * (m * m - n * n), k * 2 * m * n, k * (m * m + n * n)
    w.pose(rf"A right triangle has hypotenuse ${c}$ and one leg ${a}$. Find its area.", a * b // 2)
    w.say(f"Call the other leg $b$. By Pythagoras, $b^2 = {c}^2 - {a}^2$.")
    w.say(rf"That is ${c * c} - {a * a} = {b * b}$, so $b = \sqrt{{{b * b}}} = {b}$.")
    height = c if w.errs("formula") else b
    w.say(rf"The area is half of base times height: $\tfrac12 \cdot {a} \cdot {height}$.")
    area = Fraction(a * height, 2) if w.fault else Fraction(w.result(a * b // 2, last_chance=True))
    w.say(rf"This comes to $\boxed{{{tex(area)}}}$.")


TEMPLATES = (linear, roots, marbles, integral, determinant, inequality, triangle)
