"""From the data's kinds and a study's encoders to its featurizers, and the views that trials take."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from elsewhere.core.errors import how_to_install
from elsewhere.core.inputs import Stream
from elsewhere.core.types import Array, Json
from elsewhere.data.dataset import Data
from elsewhere.data.images.scanning import Images
from elsewhere.data.tables.kinds import ARRAY, IMAGE, SIGNAL, TEXT
from elsewhere.features import (
    ArrayFeaturizer,
    Featurizer,
    FrozenFeaturizer,
    ImageFeaturizer,
    SentenceFeaturizer,
    SignalConvolutions,
    SignalFeaturizer,
    SignalStatistics,
    TextFeaturizer,
    WordsFeaturizer,
    examples,
)
from elsewhere.features.encoder_choice import Encoder, Encoders, choose_encoders
from elsewhere.features.examples import (
    ALL,
    BASELINES,
    COLUMNS,
    EVERYONE,
    FOR_SIGNALS,
    NETWORKS,
    NONE,
    PIPELINES,
    Problem,
    View,
)
from elsewhere.features.pictures import as_images
from elsewhere.features.signals import CONVOLUTIONS, SAMPLES, STATISTICS
from elsewhere.features.texts import WORDS

if TYPE_CHECKING:
    from torch import nn

    from elsewhere.features.backbones.embedder import Embedder

MOST_NARROW_COLUMNS = 1000
WIDE_SIZE = 400  # about as many numbers as a source other than images gives, for guesses at the cost


@dataclass(frozen=True)
class Encoding:
    """How a study's data reaches its learners. The rest of a study need not know what kind of data it is."""

    data: Data
    encoders: Encoders

    @classmethod
    def of(cls, data: Data, encoder: Encoder, finetune: str | None, image_size: int | None) -> Self:
        return cls(data, choose_encoders(data, encoder, finetune, image_size))

    def with_plain_signals(self) -> Self:
        """For a method that changes its inputs itself, and so needs signals as they were read."""
        return replace(self, encoders=replace(self.encoders, are_default=False))

    @cached_property
    def featurizers(self) -> tuple[Featurizer, ...]:
        """Those of every view, yet to be fitted."""
        columns = self.data.schema.columns
        return tuple(each for name, kind in columns.items() for each in self._featurizers_of(name, kind))

    def problems(self, can_ensemble: bool) -> list[Problem]:
        """One for each view, the fullest first."""
        return [self._problem(view, takers, can_ensemble) for view, takers in self._views().items()]

    def frozen_features(self, rows: Array) -> Array | None:
        """What a backbone that is to be tuned makes of some rows before that, if a head starts from it."""
        if not (self.embedder and self.embedder.starts_a_head):
            return None
        return self.embedder.features(self._images[rows])

    @property
    def embedder(self) -> "Embedder | None":
        """The first, which is the only one unless all are frozen backbones."""
        return next(iter(self.encoders.embedders), None)

    @cached_property
    def notes(self) -> list[str]:
        """What is to be said of the inputs, beyond what reading them has shown."""
        if (
            self.data.schema.columns_of(TEXT)
            and self.encoders.are_default
            and not self.encoders.sentence_models
        ):
            return [f"Texts get no sentence embedding. {how_to_install('text')}"]
        sentences = (each for each in self.featurizers if isinstance(each, SentenceFeaturizer))
        return [note for each in sentences for note in each.notes(self.data.inputs[each.name])]

    @cached_property
    def name(self) -> str:
        """As the report gives it."""
        names = [self._name_with(embedder) for embedder in self.encoders.embedders] or [self._network_name]
        return " or ".join(names) + (
            f", finetune {self._own_finetune}" if self.encoders.own is not None else ""
        )

    @property
    def arguments(self) -> Json:
        """Those of `compare` that give it. A user's own network is None."""
        encoders, embedder = self.encoders, self.embedder
        if encoders.own is not None:
            found: Json = {"encoder": None, "finetune": self._own_finetune}
        elif embedder and embedder.backbone:
            names = [each.backbone.blueprint.name for each in encoders.embedders if each.backbone]
            found = {"encoder": ",".join(names), "finetune": embedder.finetune}
        elif encoders.sentence_models:
            found = {"encoder": ",".join(each.name for each in encoders.sentence_models)}
        elif self._has_signal_features and encoders.are_default:
            found = {}
        else:
            found = {"encoder": encoders.network if isinstance(encoders.network, str) else None}
        sizes = {each.framing.height for each in encoders.embedders}
        return found | ({"image_size": sizes.pop()} if len(sizes) == 1 else {})

    @property
    def identity(self) -> str:
        """Equal for encodings that may share a run folder."""
        encoders = self.encoders
        images = [each.fingerprint for each in encoders.embedders]
        named = () if encoders.are_default else encoders.sentence_models
        return " ".join([self.name, *images, *(each.fingerprint for each in named)])

    @property
    def sources(self) -> list[str]:
        """With the `identity`, equal for encodings under which the same data gives the same trials."""
        fingerprints = [each.fingerprint for each in self.encoders.sentence_models]
        return sorted({each.source for each in self.featurizers}) + fingerprints

    @property
    def scale(self) -> Json | None:
        """That of deep images. A model needs it, but the data's fingerprint cannot tell it."""
        return self.embedder.scale.dump() if self.embedder and self.embedder.scale else None

    def _featurizers_of(self, name: str, kind: str) -> list[Featurizer]:
        encoders, shape = self.encoders, self.data.schema.shape
        if encoders.frozen is not None:
            return [self._frozen(name, encoders.frozen)]
        if kind in (IMAGE, ARRAY) and encoders.embedders:
            return [ImageFeaturizer(name, embedder) for embedder in encoders.embedders]
        if kind == TEXT:
            sentences = [SentenceFeaturizer(name, model) for model in encoders.sentence_models]
            return [TextFeaturizer(name), WordsFeaturizer(name), *sentences]
        if kind == SIGNAL and self._has_signal_features:
            samples = [SignalFeaturizer(name, shape)] if self._trains_on_samples else []
            return [*samples, SignalStatistics(name, shape), SignalConvolutions.drawn(name, shape)]
        return [ArrayFeaturizer(name) if kind == SIGNAL else Featurizer.kinds[kind](name)]

    def _frozen(self, name: str, network: "nn.Module") -> Featurizer:
        from elsewhere.core.tensors import FrozenModule

        schema, embedder = self.data.schema, self.embedder
        rows = (
            ImageFeaturizer(name, embedder)
            if embedder
            else ArrayFeaturizer(name, schema.shape, schema.pixels)
        )
        return FrozenFeaturizer(
            name, rows, FrozenModule.of(network, embedder.framing.shape if embedder else schema.shape)
        )

    def _views(self) -> dict[View, tuple[str, ...]]:
        """Each view, and who takes it. A mix competes with its parts, so that it cannot do much worse."""
        sources = list(dict.fromkeys(each.source for each in self.featurizers))
        if len(sources) == 1:
            return {(): EVERYONE}
        if self._has_signal_features:
            takers = (BASELINES, PIPELINES) if self._trains_on_samples else EVERYONE
            samples: dict[View, tuple[str, ...]] = (
                {(SAMPLES,): (NETWORKS,)} if self._trains_on_samples else {}
            )
            return samples | {(STATISTICS, CONVOLUTIONS): takers, (STATISTICS,): takers}
        backbones = [each.source for each in self.featurizers if isinstance(each, ImageFeaturizer)]
        if COLUMNS not in sources:
            return {(backbone,): EVERYONE for backbone in backbones}
        words = (WORDS,) if WORDS in sources else ()
        images: list[View] = [(backbone,) for backbone in backbones] or [()]
        meanings: list[View] = [(model.name,) for model in self.encoders.sentence_models] or [()]
        mixes = [(*image, *words, *meaning) for image in images for meaning in meanings]
        views = [(COLUMNS, *mix) for mix in mixes] + [(COLUMNS, part) for mix in mixes for part in mix]
        if set(self.data.schema.columns.values()) - {TEXT, IMAGE}:
            views += [*mixes, (COLUMNS,)]
        found: dict[View, tuple[str, ...]] = dict.fromkeys(views, (NETWORKS, BASELINES))
        for view in ((COLUMNS, *image) for image in images):  # a pipeline encodes a text itself
            found[view] = (*found.get(view, ()), PIPELINES)
        return found

    def _problem(self, view: View, takers: tuple[str, ...], can_ensemble: bool) -> Problem:
        data, used = self.data, [each for each in self.featurizers if not view or each.source in view]
        stages = {"features": examples.EMBEDDINGS, "activations": examples.ACTIVATIONS}
        if isinstance(used[0], ImageFeaturizer) and len(used) == 1:
            inputs = stages.get(used[0].embedder.stage, examples.PIXELS)
        elif any(each.is_wide for each in used):
            inputs = examples.EMBEDDINGS
        elif view == (SAMPLES,):
            inputs = examples.SIGNALS
        else:
            inputs = examples.PIXELS if len(data.schema.shape) == 3 else examples.COLUMNS
        return Problem(
            data.target,
            inputs,
            n_rows=len(data),
            row_size=sum(map(self._size_of, used)),
            is_wide=inputs == examples.EMBEDDINGS or len(data.schema.columns) > MOST_NARROW_COLUMNS,
            encoder=self.encoders.network,
            fine_tunes=self._fine_tunes,
            has_pairs=data.has_pairs,
            can_ensemble=can_ensemble,
            view=view,
            takers=takers,
            has_words=WORDS in view,
            is_augmented=self._is_augmented,
            as_domainbed=bool(data.protocol and data.protocol.trains_as_domainbed),
        )

    def _size_of(self, featurizer: Featurizer) -> int:
        if isinstance(featurizer, ImageFeaturizer):
            return math.prod(featurizer.embedder.samples[featurizer.embedder.stage].shape)
        return WIDE_SIZE if featurizer.is_wide else math.prod(self.data.schema.shape)

    def _name_with(self, embedder: "Embedder") -> str:
        backbone = embedder.backbone
        name = f"{backbone.blueprint.name}, finetune {embedder.finetune}" if backbone else self._network_name
        return f"{name}, {embedder.framing.height} pixels"

    @property
    def _network_name(self) -> str:
        network = self.encoders.network if self.encoders.own is None else self.encoders.own
        if isinstance(network, str):
            return network
        from elsewhere.core.tensors import module_digest

        return f"custom {module_digest(network)}"

    @property
    def _trains_on_samples(self) -> bool:
        return isinstance(self.encoders.network, str) and self.encoders.network in FOR_SIGNALS

    @property
    def _has_signal_features(self) -> bool:
        """Any other network that the user names gets the signals as they were read."""
        return bool(self.data.schema.columns_of(SIGNAL)) and (
            self.encoders.are_default or self._trains_on_samples
        )

    @property
    def _fine_tunes(self) -> bool:
        return self.encoders.own is self.encoders.network or bool(
            self.embedder and self.embedder.finetune != NONE
        )

    @property
    def _own_finetune(self) -> str:
        return ALL if self._fine_tunes else NONE

    @property
    def _is_augmented(self) -> bool:
        by_its_dataset = (
            isinstance(self.data.x, Stream) and self.data.x.augment and self.encoders.frozen is None
        )
        return bool(by_its_dataset or (self.embedder and self.embedder.finetune == ALL))

    @cached_property
    def _images(self) -> Images:
        (column,) = self.data.inputs.values()
        return as_images(column)
