"""Turns the options `encoder`, `finetune` and `image_size` into pretrained models and a network to train."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeAlias

from elsewhere.core.errors import InputError, listing, require_count, unknown
from elsewhere.core.files import as_path
from elsewhere.core.inputs import Stream, spaced
from elsewhere.core.phrasing import option, spelled
from elsewhere.core.types import AnyPath
from elsewhere.core.user_code import is_code
from elsewhere.data.dataset import Data
from elsewhere.data.images.scales import Scale
from elsewhere.data.images.scanning import Images
from elsewhere.data.schema import Schema
from elsewhere.data.tables.kinds import IMAGE, SIGNAL, TEXT
from elsewhere.features.backbones.hub import library
from elsewhere.features.examples import ALL, ENCODERS, FINETUNING, FOR_IMAGES, FOR_SIGNALS, LAST, NONE
from elsewhere.features.terms import as_displayed

if TYPE_CHECKING:
    from torch import nn

    from elsewhere.features.backbones.embedder import Embedder
    from elsewhere.features.backbones.language import SentenceModel

Encoder: TypeAlias = "AnyPath | nn.Module | Sequence[AnyPath] | None"  # what the option `encoder` takes

DEFAULT_BACKBONE, SMALL_BACKBONE = "google/siglip-base-patch16-224", "facebook/dinov2-small"
DOMAINBED_BACKBONE = "resnet50.tv_in1k"
FOR_ENGLISH = "intfloat/e5-small-v2"
FOR_OTHER_LANGUAGES = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
NOT_ENGLISH = 0.1  # the share of a column's texts from which the multilingual model is the default
JUDGED_TEXTS, JUDGED_CHARACTERS = 2000, 1000
ODDS_AGAINST_ENGLISH = 10
# As `elsewhere list encoders` describes them. A saved model carries the weights, so each names its licence.
PRETRAINED = {
    DEFAULT_BACKBONE: "Pretrained, Apache-2.0 (default for image files). Or any timm or Hugging Face model",
    SMALL_BACKBONE: "Pretrained, Apache-2.0 (default for --finetune). Twice SigLIP's speed, less accurate",
    "resnet18": "Pretrained on ImageNet, from timm, Apache-2.0. A ninth of SigLIP's cost",
    "resnet50": "Pretrained on ImageNet, from timm, Apache-2.0",
    FOR_ENGLISH: "Pretrained, MIT (default for English text). Or any Hugging Face sentence model or folder",
    FOR_OTHER_LANGUAGES: "Pretrained, Apache-2.0 (default once a tenth of the texts are not English)",
}
# The side in pixels to which image files are squashed where no checkpoint states one.
BUILT_IN_SIZE, OWN_NETWORK_SIZE = 64, 224


@dataclass(frozen=True)
class Encoders:
    """The networks between a study's data and the heads of its models.

    Attributes:
        network: what the neural methods train below their head: a built-in encoder's name, or a module.
        embedders: what images go through first, if they are files or there is a backbone.
        sentence_models: what embeds texts, whose words are counted in any case.
        are_default: whether the user named no encoder.
        own: the user's own pretrained module. It is frozen unless it is also the `network`.
    """

    network: "str | nn.Module"
    embedders: "tuple[Embedder, ...]" = ()
    sentence_models: "tuple[SentenceModel, ...]" = ()
    are_default: bool = False
    own: "nn.Module | None" = None

    @property
    def frozen(self) -> "nn.Module | None":
        """Return the user's own pretrained module, unless it is trained."""
        return None if self.own is self.network else self.own

    @property
    def backbone_names(self) -> list[str]:
        """Return the names of the pretrained image models."""
        return [each.backbone.blueprint.name for each in self.embedders if each.backbone]


def choose_encoders(
    data: Data,
    encoder: Encoder,
    finetune: str | None,
    image_size: int | None,
    domainbed_recipe: bool = False,
    domainbed_framing: bool = False,
) -> Encoders:
    """Check the user's options against the data, fill in the defaults, and load the pretrained models.

    Args:
        domainbed_recipe: default to DomainBed's networks, and to fine-tuning all of a backbone.
        domainbed_framing: squash photos to the backbone's square, and fit no head before fine-tuning.
    """
    schema = data.schema
    if finetune is not None and finetune not in FINETUNING:
        raise unknown(spelled("finetune", "--finetune"), finetune, FINETUNING)
    if image_size is not None:
        require_count(spelled("image_size", "--image-size"), image_size, at_least=8)
    named = [own_network(each) for each in _listed(encoder)]
    first, *others = named = named or [_default_encoder(schema, finetune, domainbed_recipe)]
    if finetune and not (others or isinstance(first, str)):
        return _own_pretrained(data, first, finetune, image_size)
    if not _has_images(schema) and (finetune or image_size):
        raise InputError(f"{option('finetune')} and {option('image_size')} are for images.")
    if not (others or _is_pretrained(first)):
        return _from_scratch(data, first, finetune, image_size, is_default=encoder is None)
    if not all(map(_is_pretrained, named)):
        raise InputError(
            f"{option('encoder')} can list several pretrained models, but only one network to train."
        )
    if schema.columns_of(TEXT) and not _has_images(schema):
        found = Encoders("mlp", sentence_models=tuple(_sentence_model(str(name)) for name in named))
    else:
        finetune = finetune or (ALL if domainbed_recipe else NONE)
        if finetune != NONE and (others or data.images):
            raise InputError(
                f"{option('finetune')} trains one backbone on images alone. With {option('mix', True)}, or "
                "several, they are frozen."
            )
        embedders = tuple(
            _with_backbone(data, name, finetune, image_size, domainbed_framing) for name in named
        )
        network = "mlp" if embedders[0].tuned is None else embedders[0].tuned
        found = Encoders(network, embedders, _default_sentence_models(data), are_default=encoder is None)
    names = found.backbone_names + [each.name for each in found.sentence_models]
    if len(set(names)) < len(names):
        raise InputError(
            f"{option('encoder')} names a model twice, or two folders of one name: {listing(names)}."
        )
    return found


def own_network(encoder: "str | nn.Module") -> "str | nn.Module":
    """Return the module that a name such as `mine.py:Net` stands for, and any other encoder unchanged."""
    if not is_code(encoder):
        return encoder
    from elsewhere.core.torch_modules import network_in

    return network_in(str(encoder))


def share_not_english(texts: Sequence[str]) -> float:
    """Return the share of some evenly spaced texts that are clearly in another language than English.

    A short text, or one of names and abbreviations, leaves its language in doubt and is not counted.
    """
    langid = library("py3langid.langid")
    identifier = langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE, norm_probs=True)

    def is_foreign(text: str) -> bool:
        chances = dict(identifier.rank(as_displayed(text[:JUDGED_CHARACTERS])))
        return bool(max(chances.values()) > ODDS_AGAINST_ENGLISH * chances["en"])

    some = spaced(list(texts), JUDGED_TEXTS)
    return sum(map(is_foreign, some)) / max(len(some), 1)


def _listed(encoder: Encoder) -> "list[str | nn.Module]":
    """Return the encoders that the option names. Commas separate names, except in a folder's path."""
    if encoder is None:
        return []
    if isinstance(encoder, str) and "," in encoder and not as_path(encoder).is_dir():
        return [name.strip() for name in encoder.split(",") if name.strip()]
    listed: Sequence[Any] = encoder if isinstance(encoder, list | tuple) else [encoder]
    return [os.fspath(each) if isinstance(each, os.PathLike) else each for each in listed]


def _default_encoder(schema: Schema, finetune: str | None, domainbed_recipe: bool) -> str:
    if not _has_images(schema):
        return "mlp"
    needs_backbone = finetune or schema.columns_of(IMAGE)
    if needs_backbone and domainbed_recipe:
        return DOMAINBED_BACKBONE
    if needs_backbone:
        return DEFAULT_BACKBONE if finetune in (None, NONE) else SMALL_BACKBONE
    if domainbed_recipe:
        return "domainbed-cnn" if schema.shape[1] < 32 else "wide-resnet"
    return "compact-cnn"


def _has_images(schema: Schema) -> bool:
    """Return whether the rows hold image files, or are arrays `[channels, height, width]`."""
    return bool(schema.columns_of(IMAGE)) or len(schema.shape) == 3


def _is_pretrained(encoder: object) -> bool:
    """Return whether an encoder is the name of a checkpoint, and neither a module nor a built-in name."""
    return not (hasattr(encoder, "named_parameters") or str(encoder) in ENCODERS)


def _from_scratch(
    data: Data, network: "str | nn.Module", finetune: str | None, image_size: int | None, is_default: bool
) -> Encoders:
    """Return the encoders for a built-in network, or for a user's module that is not pretrained."""
    is_built_in = isinstance(network, str)
    if finetune or data.images:
        asked = option("finetune") if finetune else option("mix", True)
        raise InputError(f"{asked} needs a pretrained backbone, such as {option('encoder', 'resnet18')}.")
    if is_built_in and network in FOR_IMAGES and not _has_images(data.schema):
        raise InputError(
            f"{network} needs images of shape [rows, channels, height, width]. Use mlp or linear."
        )
    if is_built_in and network in FOR_SIGNALS and not data.schema.columns_of(SIGNAL):
        raise InputError(f"{network} needs signals, which are floats [rows, channels, time].")
    if embedders := _resizing(data, image_size, BUILT_IN_SIZE if is_built_in else OWN_NETWORK_SIZE):
        return Encoders(network, embedders)
    return Encoders(network, (), _default_sentence_models(data) if is_default else (), is_default)


def _own_pretrained(data: Data, network: "nn.Module", finetune: str, image_size: int | None) -> Encoders:
    """Return the encoders for a user's pretrained module, which is frozen or tuned as a whole."""
    if finetune == LAST:
        raise InputError(
            f"{option('finetune', LAST)} is for a named backbone. In your own network, freeze the other "
            f"layers with requires_grad_(False), and use {option('finetune', ALL)}."
        )
    if data.images or not (_has_images(data.schema) or data.schema.shape):
        raise InputError(
            f"{option('finetune')} takes a network of your own on images alone, arrays or Datasets."
        )
    embedders = _resizing(data, image_size, OWN_NETWORK_SIZE, finetune)
    return Encoders(network if finetune == ALL else "mlp", embedders, own=network)


def _resizing(
    data: Data, image_size: int | None, default: int, finetune: str = NONE
) -> "tuple[Embedder, ...]":
    """Return an embedder that only squashes image files to a square, or nothing if there are no files."""
    if not data.schema.columns_of(IMAGE):
        if image_size:
            raise InputError(
                f"{option('image_size')} is for image files and backbones. Arrays keep their size."
            )
        return ()
    from elsewhere.features.backbones.embedder import Embedder
    from elsewhere.features.backbones.framing import Framing

    size = image_size or default
    return (Embedder(Framing(size, size), finetune=finetune, scale=_scale_of(data)),)


def _with_backbone(
    data: Data, name: object, finetune: str, image_size: int | None, domainbed_framing: bool
) -> "Embedder":
    """Load a pretrained image model, and return its embedder once it is known to suit the data."""
    from elsewhere.features.backbones import image_models
    from elsewhere.features.backbones.embedder import Embedder
    from elsewhere.features.backbones.framing import Framing

    schema = data.schema
    if not (_has_images(schema) and isinstance(name, str)):
        raise unknown("encoder", name, ENCODERS)
    if not image_models.names_a_backbone(name):
        error = unknown("encoder", name, [*ENCODERS, *PRETRAINED])
        raise InputError(f"{error} Or name another timm or Hugging Face image model, or its folder.")
    if isinstance(data.x, Stream):
        raise InputError(
            f"A Dataset brings its own transforms, so it needs its own network and not {name}. Give that as "
            f"{spelled('encoder=', '--encoder mine.py:Net')}, with {option('finetune', ALL)} or "
            f"{option('finetune', NONE)}."
        )
    if not (schema.columns_of(IMAGE) or (schema.pixels and schema.shape[0] in (1, 3))):
        raise InputError(f"{name} needs image files, or uint8 arrays [rows, 1 or 3, height, width].")
    backbone = image_models.pretrained(name)
    framing = backbone.blueprint.framing
    if domainbed_framing:
        framing = Framing(framing.height, framing.width)
    if image_size:
        framing = framing.at(image_size)
    embedder = Embedder(framing, backbone, finetune, _scale_of(data), fits_head=not domainbed_framing)
    embedder.require_usable()
    return embedder


def _scale_of(data: Data) -> Scale | None:
    images = data.x if isinstance(data.x, Images) else data.images
    return None if images is None else images.scale


def _sentence_model(name: str) -> "SentenceModel":
    from elsewhere.features.backbones.language import SentenceModel

    if "/" not in name and not as_path(name).is_dir():
        raise unknown("encoder", name, [*ENCODERS, FOR_ENGLISH, FOR_OTHER_LANGUAGES])
    return SentenceModel.pretrained(name)


def _default_sentence_models(data: Data) -> "tuple[SentenceModel, ...]":
    """Return the default model for the texts' language, or nothing if it cannot be loaded.

    The user asked for no model, so the study goes on with the words alone.
    """
    columns = [data.inputs[name].categories.tolist() for name in data.schema.columns_of(TEXT)]
    if not (columns and find_spec("sentence_transformers")):
        return ()
    try:
        is_english = max(map(share_not_english, columns)) < NOT_ENGLISH
        return (_sentence_model(FOR_ENGLISH if is_english else FOR_OTHER_LANGUAGES),)
    except InputError as error:
        warnings.warn(f"Texts are taken by their words alone. {error}", stacklevel=7)
        return ()
