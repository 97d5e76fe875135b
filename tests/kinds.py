"""Small data with texts, signals and images, and a small sentence model that is saved as the Hub's are."""

import numpy as np
import pandas as pd
import torch
from photos import COLOURS, picture, save
from problems import clinic_table

import elsewhere as ew

SENTENCE = "the patient was seen today and spoke of work sleep food family travel weather with this nurse"
FILLERS = SENTENCE.split()
SIGNS = {"yes": ["fever", "cough", "pain"], "no": ["rested", "cheerful", "fit"]}


def notes_table(sites="abc", rows=60, seed=0):
    """Only `note` tells `ill`, by one word."""
    table, rng = clinic_table(sites, rows, seed).drop(columns="cost"), np.random.default_rng(seed)
    table["ill"] = rng.choice(["no", "yes"], len(table))
    table["note"] = [
        " ".join(rng.permutation([*rng.choice(FILLERS, 6), rng.choice(SIGNS[ill])])) for ill in table["ill"]
    ]
    return table


def read_notes(table, **options):
    return ew.read(table, target="ill", domain="site", **options)


def waves(sites="abc", rows=40, seed=0, channels=2, samples=32):
    """The class is the frequency in the first channel. Four windows make a recording."""
    rng, count = np.random.default_rng(seed), rows * len(sites)
    recording = np.arange(count) // 4
    y, phase = recording % 2, rng.uniform(0, 7, (count, 1))
    x = rng.normal(0, 0.3, (count, channels, samples)).astype(np.float32)
    x[:, 0] += np.sin(phase + np.arange(samples) * (0.4 + y[:, None]))
    return {"x": x, "y": y, "domain": np.repeat(list(sites), rows), "recording": recording}


def read_waves(arrays):
    return ew.read(x=arrays["x"], y=arrays["y"], domain=arrays["domain"], group=arrays["recording"])


def album(folder, sites="abc", rows=30, seed=0):
    """A table's file. `kind` takes both the colour of the `photo` and the sign of `dose`."""
    table, rng = notes_table(sites, rows, seed).drop(columns=["ill", "age"]), np.random.default_rng(seed)
    colours = rng.choice(["cherry", "lime"], len(table))
    table["dose"] += np.sign(table["dose"])
    table["kind"] = colours + pd.Series(np.where(table["dose"] > 0, "+", "-"))
    table["photo"] = [f"photos/{seed}-{row}.png" for row in table.index]
    for row, colour in enumerate(colours):
        save(picture(COLOURS[colour], (seed, row)), folder / table["photo"][row])
    table.to_csv(path := folder / f"album-{seed}.csv", index=False)
    return path


def save_sentence_model(folder, seed=0, most_tokens=32):
    import tokenizers as k
    import transformers as t

    torch.manual_seed(seed)
    words = ["[UNK]", "[CLS]", *FILLERS, *SIGNS["yes"], *SIGNS["no"]]
    tokenizer = k.Tokenizer(k.models.WordLevel({word: n for n, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = k.pre_tokenizers.Whitespace()
    tokenizer.post_processor = k.processors.TemplateProcessing("[CLS] $A", special_tokens=[("[CLS]", 1)])
    layers = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    config = t.BertConfig(vocab_size=len(words), max_position_embeddings=most_tokens, **layers)
    t.BertModel(config).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder
