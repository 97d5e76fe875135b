"""A forward and backward pass of the reference's network on tinted digits, in each way to make it cheaper."""

from argparse import Namespace
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import elsewhere as ew
from elsewhere.core.devices import cpu_has_bfloat16
from elsewhere.core.inputs import as_floats
from elsewhere.neural.networks.encoders import ahuja_cnn
from perf.timing import OURS, compared, in_turn, seconds

BATCH, STEPS = 256, 4


def measure(options: Namespace) -> Iterator[str]:
    data = ew.benchmark("cs-cmnist", progress=False)
    rows = np.random.default_rng(0).choice(data.rows_of(data.domains[:2]), BATCH, replace=False)
    x, y = torch.as_tensor(as_floats(data.x[rows])), torch.as_tensor(data.y[rows])
    shared = ahuja_cnn(x.shape[1:])
    to_channels_last, *layers = shared.children()
    channels_last = nn.Sequential(to_channels_last, *layers)
    head = nn.Linear(shared(x).shape[1], 10)

    def contender(encoder: Callable[[torch.Tensor], torch.Tensor], is_mixed: bool) -> Callable[[], float]:
        def step() -> None:
            with torch.autocast("cpu", enabled=is_mixed):
                loss = functional.cross_entropy(head(encoder(x)), y)
            loss.backward()

        step()  # compiling is not timed
        return lambda: np.mean([seconds(step) for _ in range(STEPS)])

    encoders = {
        OURS: shared,
        "plain layers": nn.Sequential(*layers),
        "channels-last": channels_last,
        "channels-last and torch.compile": torch.compile(channels_last),
    }
    contenders = {name: contender(encoder, False) for name, encoder in encoders.items()}
    if cpu_has_bfloat16():
        contenders |= {f"{name} in bfloat16": contender(encoder, True) for name, encoder in encoders.items()}
    yield compared(in_turn(contenders, options.rounds))
