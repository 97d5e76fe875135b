"""A generated table of any size."""

import numpy as np
import pandas as pd

import elsewhere as ew


def table(rows: int, domains: int = 4) -> ew.Data:
    """Twenty numbers and a category, with a noisy class that depends on four of them."""
    rng, site = np.random.default_rng(0), np.arange(rows) % domains
    x = rng.normal(size=(rows, 20)) + rng.normal(0, 0.3, (domains, 20))[site]
    frame = pd.DataFrame(x).add_prefix("x").assign(kind=rng.choice(list("abcde"), rows), site=site)
    frame["y"] = x[:, 0] + x[:, 1] * x[:, 2] + (frame["kind"] == "a") + rng.normal(size=rows) > 0
    return ew.read(frame, target="y", domain="site")
