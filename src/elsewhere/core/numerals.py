"""Numbers as a sentence or a table shows them."""

HUGE = 1e12


def number(value: float, digits: int = 3) -> str:
    """With so many digits, but all those before the point, so that a price or a year needs no exponent.

    >>> [number(value) for value in (0.012345, 999.7, 2015.2, 95756.4, 1.5e12)]
    ['0.0123', '1000', '2015', '95756', '1.5e+12']
    """
    return f"{value:.0f}" if 10**digits - 1 < abs(value) < HUGE else f"{value:z.{digits}g}"


def percent(share: float | None) -> str:
    """A small share gets a decimal.

    >>> [percent(share) for share in (0, 0.004, 0.36, None)]
    ['0%', '0.4%', '36%', '–']
    """
    return "–" if share is None else format(share, ".1%" if 0.0005 < share < 0.0995 else "z.0%")
