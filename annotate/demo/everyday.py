"""Word problems, in plain text, with prices."""

from annotate.demo.working import Working


def tickets(w: Working) -> None:
    rows, extra, price = w.rng.randint(12, 19), w.rng.randint(3, 8), w.rng.randint(4, 9)
    seats, empty = 20 + extra, w.rng.randint(11, 45)
    w.pose(
        f"A hall has {rows} rows of {seats} seats. Tickets cost ${price} each, and all but "
        f"{empty} of the seats are sold. How many dollars come in?",
        (rows * seats - empty) * price,
    )
    w.say(rf"The hall has ${rows} \times {seats} = {rows} \times (20 + {extra})$ seats.")
    w.say(rf"First, ${rows} \times 20 = {rows * 20}$.")
    w.say(rf"Next, ${rows} \times {extra} = {(part := w.result(rows * extra))}$.")
    w.say(f"So there are ${rows * 20} + {part} = {(total := w.result(rows * 20 + part))}$ seats.")
    w.say(f"Of these, ${total} - {empty} = {(sold := w.result(total - empty))}$ are sold.")
    money = w.result(sold * price, last_chance=True)
    w.say(rf"The takings are ${sold} \cdot {price} = {money}$, that is ${money}.")


def change(w: Working) -> None:
    pens, pads = w.rng.randint(3, 9), w.rng.randint(2, 6)
    pen, pad = w.rng.randint(2, 4), w.rng.randint(5, 9)
    w.pose(
        f"A pen costs ${pen} and a notepad costs ${pad}. A customer buys {pens} pens and {pads} "
        "notepads, and pays with a $100 note. How much change is due?",
        100 - pens * pen - pads * pad,
    )
    w.say(f"The pens cost {pens} × ${pen} = ${(first := w.result(pens * pen))}.")
    w.say(f"The notepads cost {pads} × ${pad} = ${(second := w.result(pads * pad))}.")
    w.say(f"Together that is ${first} + ${second} = ${(bill := w.result(first + second))}.")
    w.say(f"The change is $100 - ${bill} = ${(left := w.result(100 - bill, last_chance=True))}.")
    w.say(f"Answer: {left}")


def discounts(w: Working) -> None:
    price, first, second = 100 * w.rng.randint(2, 9), w.rng.choice((20, 30, 40)), 10
    reduced = price * (100 - first) // 100
    w.pose(
        f"A bicycle is priced at ${price}. The shop takes {first}% off, and a voucher then takes "
        f"{second}% off the reduced price. What is paid?",
        reduced - reduced // 10,
    )
    w.say(f"The first discount is {first}% of ${price}, which is ${price - reduced}.")
    w.say(f"That leaves ${price} - ${price - reduced} = ${reduced}.")
    base = price if w.errs("misreading", last_chance=True) else reduced
    w.say(f"The voucher is worth {second}% of ${base}, which is ${base // 10}.")
    w.say(f"So the price paid is ${reduced} - ${base // 10} = **${reduced - base // 10}**.")


def journey(w: Working) -> None:
    slow, fast = 10 * w.rng.randint(4, 7), 10 * w.rng.randint(8, 12)
    hours, minutes = w.rng.randint(2, 5), w.rng.choice((30, 90, 150))
    w.pose(
        f"A train runs for {hours} hours at {slow} km/h, then for {minutes} minutes at "
        f"{fast} km/h. How many kilometres does it cover?",
        slow * hours + fast * minutes // 60,
    )
    w.say("Distance is speed × time, so each leg can be worked out alone.")
    w.say(f"The first leg is {slow} × {hours} = {(first := w.result(slow * hours))} km.")
    time = minutes / (100 if w.errs("units") else 60)
    w.say(f"{minutes} minutes is {time:g} hours.")
    w.say(f"The second leg is {fast} × {time:g} = {(second := round(fast * time))} km.")
    w.say(
        f"In all: {first} + {second} = {(total := w.result(first + second, last_chance=True))} km."
    )
    w.say(f"The answer is {total}.")


def crates(w: Working) -> None:
    a, b, c = w.rng.randint(2, 6), w.rng.randint(3, 7), w.rng.randint(4, 9)
    loads = w.rng.randint(3, 8)
    w.pose(
        f"Crates are stacked {a} wide, {b} deep and {c} high on each of {loads} pallets. One "
        "crate on each pallet is damaged. How many sound crates are there?",
        (a * b * c - 1) * loads,
    )
    w.say(f"One pallet holds {a}*{b}*{c} = {(each := w.result(a * b * c))} crates.")
    w.say(f"All the pallets hold {each}*{loads} = {(total := w.result(each * loads))} crates.")
    damaged = 1 if w.errs("misreading", last_chance=True) else loads
    w.say(f"The number of damaged crates is {damaged}.")
    w.say(
        f"That leaves {total} - {damaged} = {total - damaged} sound crates.\n#### {total - damaged}"
    )


def loop(w: Working) -> None:
    start, turns = w.rng.randint(2, 9), w.rng.randint(4, 7)
    w.pose(
        f"What does this program print?\n```python\nx = {start}\nfor i in range(1, {turns + 1}):\n"
        "    x = 2 * x - i\nprint(x)\n```",
        2**turns * (start - 2) + turns + 2,
    )
    w.say(
        f"`range(1, {turns + 1})` gives the numbers from 1 to {turns}, and `x` starts at {start}."
    )
    x = start
    for i in range(1, turns + 1):
        before, x = x, w.result(2 * x - i, last_chance=i == turns)
        w.say(f"With `i = {i}`, `x` becomes 2 × {before} - {i} = {x}.")
    w.say(f"The loop ends, and the program prints **{x}**.")


TEMPLATES = (tickets, change, discounts, journey, crates, loop)
