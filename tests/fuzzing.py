"""What the property tests share. ELSEWHERE_CASES=2000 makes them a fuzzing run."""

import os

CASES = int(os.environ.get("ELSEWHERE_CASES", 12))
PIECES = [b"e999", *(bytes([byte]) for byte in b',;\t"\n\r.-%\xff\0 {[:')]


def mutated(content, rng):
    """The bytes, with up to three stretches cut out or replaced."""
    content = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        start = rng.integers(len(content) + 1)
        piece = [b"", rng.bytes(1), PIECES[rng.integers(len(PIECES))]][rng.integers(3)]
        content[start : start + rng.choice([0, 1, 1, 5, 10**6], p=[0.3, 0.3, 0.2, 0.15, 0.05])] = piece
    return bytes(content)
