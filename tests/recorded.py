"""Small recordings in the files that people have. The class is a frequency in Hz, whatever the rate."""

import edfio
import numpy as np
import pandas as pd
import soundfile

PITCHES, PACES = {"low": 400, "high": 900}, {"slow": 3, "fast": 9}


def tone(hertz, rate, seconds, seed=0):
    rng, times = np.random.default_rng(seed), np.arange(round(rate * seconds)) / rate
    return np.sin(2 * np.pi * hertz * times + rng.uniform(0, 7)) / 2 + rng.normal(0, 0.05, len(times))


def write_sound(path, hertz, rate=8000, seconds=0.2, seed=0, channels=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.tile(tone(hertz, rate, seconds, seed)[:, None], channels), rate)
    return path


def sound_folder(root, rates, each=6):
    """`site/class/N.wav` of unequal lengths, with a rate for each site. Every third is FLAC."""
    for site, rate in rates.items():
        for label, hertz in PITCHES.items():
            for n in range(each):
                path = root / site / label / f"{n}.{'wav' if n % 3 else 'flac'}"
                write_sound(path, hertz, rate, 0.1 + n / 50, [*site.encode(), hertz, n])
    return root


def write_edf(path, paces, rate=50, channels=("C3", "C4"), unit="uV", annotated=True, seed=0):
    """Four seconds at each pace in turn. Only C3 has it."""
    rng, gain = np.random.default_rng(seed), {"uV": 100, "mV": 0.1}[unit]
    paced = np.concatenate([tone(PACES[pace], rate, 4, [seed, n]) for n, pace in enumerate(paces)])
    samples = {name: paced if name.upper() == "C3" else rng.normal(size=len(paced)) for name in channels}
    signals = [
        edfio.EdfSignal(gain * own, rate, label=name, physical_dimension=unit)
        for name, own in samples.items()
    ]
    notes = [edfio.EdfAnnotation(4 * n, 4, pace) for n, pace in enumerate(paces)]
    path.parent.mkdir(parents=True, exist_ok=True)
    edfio.Edf(signals, annotations=notes if annotated else None).write(path)
    return path


def samples_table(sites="ab", trials=10, paces=1, rate=50, seconds=2):
    """A row for each sample. A trial goes through so many `paces`, and only `ax` has them."""
    frames, rng = [], np.random.default_rng(list(sites.encode()))
    for site in sites:
        for trial in range(trials):
            labels = [list(PACES)[(trial + step) % 2] for step in range(paces)]
            ax = np.concatenate([tone(PACES[each], rate, seconds, rng.integers(10**6)) for each in labels])
            cells = {"site": site, "trial": f"{site}{trial}", "time": np.arange(len(ax)) / rate}
            cells |= {"ax": ax, "ay": rng.normal(size=len(ax)), "pace": np.repeat(labels, len(ax) // paces)}
            frames.append(pd.DataFrame(cells))
    return pd.concat(frames, ignore_index=True)


def write_ts(path, cases, labels, header="@classLabel true slow fast"):
    lines = [
        ":".join([*(",".join(map(str, channel)).replace("nan", "?") for channel in case), str(label)])
        for case, label in zip(cases, labels, strict=True)
    ]
    path.write_text("\n".join(["# made up", "@problemName Paces", header, "@data", *lines]))
    return path
