"""The English words that change how the numbers beside them are read."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# They carry the sentence on, so they are no part of a unit: "12 apples *and* the rest ...".
CONNECTIVES = _words("""
    and or but so then thus hence therefore because since if when where while which that who as
    is are was were be been has have had do does did will would can could should it he she they
    we you there this these those to by with than gives give giving get gets makes means leaves
    yields becomes equal total after before not
""")

# They do arithmetic that the checker does not follow: "twice 3 + 4", "5 squared", "2 pm".
OPERATIONS = _words("""
    twice thrice double triple half halves third thirds fourth fourths fifth fifths sixths eighths
    tenths hundredths squared cubed factorial choose over power raised negative plus minus divided
    multiplied sin cos tan cot sec csc log ln lg exp sqrt root pi phi theta alpha beta det max min
    abs floor ceil mod modulo am pm o'clock base radians rad repeating
""")

# Before "of", they name a function of what follows: "the last digit of 7 * 7 = 9".
FUNCTIONS = OPERATIONS | _words("""
    quarter quarters percent square cube roots digit digits reciprocal inverse logarithm factor
    factors divisor divisors multiple multiples remainder residue ceiling part opposite sine cosine
    tangent complement supplement order exponent coefficient numerator denominator out
""")

# After them a number is a name: "day 1 + 5 = 20".
LABELS = _words("""
    day week month year step case part option equation round stage level grade term row column
    number item group team class box car person player figure problem page chapter room
""")

ORDINALS = _words("st nd rd th")
ESTIMATES = _words("approx rounded rounding nearest roughly")
DETERMINERS = _words("a per each every the that this one first second")

# They are words or units, although short enough to be products of variables.
SHORT_WORDS = _words(
    "a an in of on at up go me my no us cm mm km kg mg ml ft yd mi lb lbs oz hr hrs sq mph"
)
