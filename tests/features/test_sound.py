"""The features of sound."""

import numpy as np
import pytest
from recorded import tone

from elsewhere.features.sound import SoundBands, SoundCepstra, mel_powers

RATE = 8000


def sweep(start, end, seconds):
    hertz = np.linspace(start, end, round(RATE * seconds))
    return np.sin(2 * np.pi * np.cumsum(hertz) / RATE) * np.hanning(len(hertz))


@pytest.mark.parametrize("hertz", [300, 1000, 3000])
def test_a_tone_is_in_the_band_of_its_mels(hertz):
    low, own, high = 2595 * np.log10(1 + np.array([60, hertz, RATE / 2]) / 700)
    powers = mel_powers(tone(hertz, RATE, 0.2), RATE, 32)
    assert powers.shape == (18, 32)
    assert powers.mean(0).argmax() == round(33 * (own - low) / (high - low)) - 1


def test_cepstra_tell_the_order_of_events_and_ignore_gain_silence_and_pace():
    features = SoundCepstra("x", rate=RATE)._features
    rising, pause = sweep(500, 2500, 0.5), np.zeros(4000)
    assert features(np.r_[pause, rising / 100, pause]) == pytest.approx(features(rising), abs=0.1)
    slower, falling = (
        features(sweep(*each)) - features(rising) for each in [(500, 2500, 0.7), (2500, 500, 0.5)]
    )
    assert np.linalg.norm(slower) < np.linalg.norm(falling) / 3


@pytest.mark.parametrize(
    "samples", [np.zeros(4), np.ones(900), tone(400, RATE, 0.002), 1e6 * tone(9, RATE, 1)]
)
@pytest.mark.parametrize("kind", [SoundBands, SoundCepstra])
def test_silence_and_scraps_have_finite_features(kind, samples):
    assert np.isfinite(kind("x", rate=RATE)._features(samples)).all()
