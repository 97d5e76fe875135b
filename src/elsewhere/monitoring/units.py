"""The likely cause of a column's being some times larger or smaller than in training."""

import math

CONVERSIONS = {
    1.609: "miles and kilometres",
    2.205: "pounds and kilograms",
    2.54: "inches and centimetres",
    3.281: "feet and metres",
    7.501: "mmHg and kPa",
    12: "months and years",
    18.02: "mg/dL and mmol/L of glucose",
    24: "hours and days",
    38.67: "mg/dL and mmol/L of cholesterol",
    60: "minutes and hours",
    88.4: "mg/dL and µmol/L of creatinine",
    365.25: "days and years",
    3600: "seconds and hours",
}
NEAR = 0.12  # between logarithms


def likely_factor(typical: float, usual: float, deviation: float, has_negatives: bool = False) -> str:
    """A sentence, or nothing if no common factor fits.

    Args:
        typical, usual: the size of the values here and at the training sites.
        deviation: how far the logarithm of that ratio may be off, since sites differ.
        has_negatives: then it is no weight, length or concentration.

    >>> likely_factor(0.5, 53, 0.1)
    'The likely factor is 100.'
    """
    ratio = abs(math.log(typical / usual))
    ten = round(ratio / math.log(10))
    factor = min(CONVERSIONS, key=lambda factor: abs(math.log(factor) - ratio))
    off_ten, off_factor = abs(ten * math.log(10) - ratio), abs(math.log(factor) - ratio)
    is_ten = ten > 0 and off_ten < NEAR + 2 * deviation
    celsius, fahrenheit = sorted((typical, usual))
    if celsius < 45 and abs(math.log((1.8 * celsius + 32) / fahrenheit)) < min(off_factor, NEAR / 2):
        return "If it is a temperature, that is the difference between °F and °C."
    if off_factor < NEAR and not has_negatives and not (is_ten and off_ten < off_factor + NEAR + deviation):
        return f"The likely factor is {factor:g}, as between {CONVERSIONS[factor]}."
    return f"The likely factor is {10**ten:,}." if is_ten else ""
