"""A text as a pretrained model's embedding of it."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import pandas as pd

from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.features.embedding import EmbeddingFeaturizer
from elsewhere.features.text import distinct_texts

if TYPE_CHECKING:
    from elsewhere.features.language import SentenceModel


@dataclass(frozen=True)
class SentenceFeaturizer(EmbeddingFeaturizer):
    """Gives what a frozen sentence model makes of each text. It knows words that training never had."""

    model: "SentenceModel"
    device: str = "cpu"  # in prediction

    kind = "sentences"

    @property
    def source(self) -> str:
        return self.model.name

    def embed(self, column: pd.Categorical) -> Array:
        texts, places = distinct_texts(column)
        features: Array = self.model.uncached(texts, self.device)[places]
        return features

    def embed_cached(self, column: pd.Categorical, device: str, progress: bool) -> Array:
        from elsewhere.tensors.devices import choose_devices

        texts, places = distinct_texts(column)
        device = choose_devices(device, worth_a_gpu=True)[0]
        features: Array = self.model.cached(texts, device, progress)[places]
        return features

    def on(self, device: str) -> Self:
        return replace(self, device=device)

    def notes(self, column: pd.Categorical) -> list[str]:
        """How many of the texts are too long for the model."""
        texts, places = distinct_texts(column)
        count = self.model.are_cut_off(texts)[places].sum()
        note = (
            f"Texts in {self.name} that {self.model.name} cuts off after {self.model.most_tokens:,} tokens: "
            f"{count:,} of {len(column):,}. Their words are all counted."
        )
        return [note] if count else []

    def dump(self, attachments: Attachments) -> Json:
        return {
            "name": self.name,
            "model": self.model.dump(attachments),
            "centre": list(self.centre),
            "spread": self.spread,
        }

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        from elsewhere.features.language import SentenceModel

        model = SentenceModel.restore(stored["model"], attachments)
        return cls(stored["name"], model, centre=tuple(stored["centre"]), spread=stored["spread"])
