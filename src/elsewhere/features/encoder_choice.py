"""From `--encoder`, `--finetune` and `--image-size` to the pretrained models and the network to train."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeAlias

from elsewhere.core.errors import InputError, listing, require_count, unknown
from elsewhere.core.files import as_path
from elsewhere.core.inputs import Stream
from elsewhere.core.types import AnyPath
from elsewhere.core.user_code import is_code
from elsewhere.data.dataset import Data
from elsewhere.data.images.scales import Scale
from elsewhere.data.images.scanning import Images
from elsewhere.data.schema import Schema
from elsewhere.data.tables.cells import is_english
from elsewhere.data.tables.kinds import IMAGE, SIGNAL, TEXT
from elsewhere.features.examples import ALL, ENCODERS, FINETUNING, FOR_IMAGES, FOR_SIGNALS, LAST, NONE

if TYPE_CHECKING:
    from torch import nn

    from elsewhere.features.backbones.embedder import Embedder
    from elsewhere.features.backbones.language import SentenceModel

Encoder: TypeAlias = "AnyPath | nn.Module | Sequence[AnyPath] | None"

DEFAULT_BACKBONE, SMALL_BACKBONE = "google/siglip-base-patch16-224", "facebook/dinov2-small"
DOMAINBED_BACKBONE = "resnet50.tv_in1k"
FOR_ENGLISH = "intfloat/e5-small-v2"
FOR_OTHER_LANGUAGES = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
PRETRAINED = {
    DEFAULT_BACKBONE: "Pretrained (default for image files). Any timm or Hugging Face name or folder works",
    SMALL_BACKBONE: "Pretrained (default for --finetune). Twice as fast as SigLIP, and less accurate",
    "resnet18": "Pretrained on ImageNet, from timm. A ninth of SigLIP's cost",
    "resnet50": "Pretrained on ImageNet, from timm",
    FOR_ENGLISH: "Pretrained (default for English text). Any Hugging Face sentence model or folder works",
    FOR_OTHER_LANGUAGES: "Pretrained (default for text in other languages)",
}
BUILT_IN_SIZE, OWN_NETWORK_SIZE = 64, 224


@dataclass(frozen=True)
class Encoders:
    """What stands between the data and the heads of a study's models.

    Attributes:
        network: the encoder of the neural methods: a built-in one's name, or a module.
        embedders: what images go through first, if they are files or there is a backbone.
        sentence_models: what texts go through, beside the counting of their words.
        are_default: whether the user named none.
        own: a pretrained module of the user's, which is frozen unless it is the `network` too.
    """

    network: "str | nn.Module"
    embedders: "tuple[Embedder, ...]" = ()
    sentence_models: "tuple[SentenceModel, ...]" = ()
    are_default: bool = False
    own: "nn.Module | None" = None

    @property
    def frozen(self) -> "nn.Module | None":
        return None if self.own is self.network else self.own


def choose_encoders(data: Data, encoder: Encoder, finetune: str | None, image_size: int | None) -> Encoders:
    """Check the user's options against the data, and fill in the defaults."""
    schema = data.schema
    if finetune is not None and finetune not in FINETUNING:
        raise unknown("--finetune", finetune, FINETUNING)
    if image_size is not None:
        require_count("image_size", image_size, at_least=8)
    first, *others = named = [own_network(each) for each in _listed(encoder)] or [_usual(data, finetune)]
    if finetune and not (others or isinstance(first, str)):
        return _own_pretrained(data, first, finetune, image_size)
    if not are_images(schema) and (finetune or image_size):
        raise InputError("--finetune and --image-size are for images.")
    if not (others or _is_pretrained(first)):
        return _from_scratch(data, first, finetune, image_size, is_default=encoder is None)
    if not all(map(_is_pretrained, named)):
        raise InputError("--encoder can list several pretrained models, but only one network to train.")
    if schema.columns_of(TEXT) and not are_images(schema):
        found = Encoders("mlp", (), tuple(map(_sentence_model, map(str, named))))
    else:
        usual = ALL if data.protocol and data.protocol.trains_as_domainbed else NONE
        found = _with_backbones(data, named, finetune or usual, image_size, is_default=encoder is None)
    names = [each.backbone.blueprint.name for each in found.embedders if each.backbone]
    names += [each.name for each in found.sentence_models]
    if len(set(names)) < len(names):
        raise InputError(f"--encoder names a model twice, or two folders of one name: {listing(names)}.")
    return found


def own_network(encoder: "str | nn.Module") -> "str | nn.Module":
    """The module that `mine.py:Net` stands for. Anything else stays as it is."""
    if not is_code(encoder):
        return encoder
    from elsewhere.core.tensors import network_in

    return network_in(str(encoder))


def are_images(schema: Schema) -> bool:
    return _are_files(schema) or len(schema.shape) == 3


def _are_files(schema: Schema) -> bool:
    return bool(schema.columns_of(IMAGE))


def _listed(encoder: Encoder) -> "list[str | nn.Module]":
    if isinstance(encoder, str) and "," in encoder and not as_path(encoder).is_dir():
        return [name.strip() for name in encoder.split(",") if name.strip()]
    if encoder is None:
        return []
    listed: Sequence[Any] = encoder if isinstance(encoder, list | tuple) else [encoder]
    return [os.fspath(each) if isinstance(each, os.PathLike) else each for each in listed]


def _usual(data: Data, finetune: str | None) -> str:
    if data.protocol and data.protocol.encoder:
        return data.protocol.encoder
    if data.protocol and data.protocol.trains_as_domainbed and are_images(data.schema):
        if _are_files(data.schema) or finetune:
            return DOMAINBED_BACKBONE
        return "domainbed-cnn" if data.schema.shape[1] < 32 else "wide-resnet"
    if finetune or _are_files(data.schema):
        return DEFAULT_BACKBONE if finetune in (None, NONE) else SMALL_BACKBONE
    return "compact-cnn" if are_images(data.schema) else "mlp"


def _is_pretrained(encoder: object) -> bool:
    return not (hasattr(encoder, "named_parameters") or str(encoder) in ENCODERS)


def _from_scratch(
    data: Data, network: "str | nn.Module", finetune: str | None, image_size: int | None, is_default: bool
) -> Encoders:
    schema = data.schema
    if finetune:
        raise InputError("--finetune needs a pretrained backbone, such as --encoder resnet18.")
    if data.images:
        raise InputError("--mix needs a pretrained backbone, such as --encoder resnet18.")
    if isinstance(network, str) and network in FOR_IMAGES and not are_images(schema):
        raise InputError(
            f"{network} needs images of shape [rows, channels, height, width]. Use mlp or linear."
        )
    if isinstance(network, str) and network in FOR_SIGNALS and not schema.columns_of(SIGNAL):
        raise InputError(f"{network} needs signals, which are floats [rows, channels, time].")
    if _are_files(schema):
        usual_size = BUILT_IN_SIZE if isinstance(network, str) else OWN_NETWORK_SIZE
        return Encoders(network, (_resizing(data, image_size or usual_size),))
    if image_size:
        raise InputError("--image-size is for image files and backbones. Arrays keep their size.")
    return Encoders(network, (), _usual_sentence_models(data) if is_default else (), is_default)


def _own_pretrained(data: Data, network: "nn.Module", finetune: str, image_size: int | None) -> Encoders:
    schema = data.schema
    if finetune == LAST:
        raise InputError(
            "--finetune last is for a named backbone. In your own network, freeze the other layers with "
            "requires_grad_(False), and use --finetune all."
        )
    if data.images or not (are_images(schema) or schema.shape):
        raise InputError("--finetune takes a network of your own on images alone, arrays or Datasets.")
    if image_size and not _are_files(schema):
        raise InputError("--image-size is for image files and backbones. Arrays keep their size.")
    embedders: tuple[Embedder, ...] = ()
    if _are_files(schema):
        embedders = (replace(_resizing(data, image_size or OWN_NETWORK_SIZE), finetune=finetune),)
    return Encoders(network if finetune == ALL else "mlp", embedders, own=network)


def _with_backbones(
    data: Data, names: Sequence[object], finetune: str, image_size: int | None, is_default: bool
) -> Encoders:
    if finetune != NONE and (len(names) > 1 or data.images):
        raise InputError(
            "--finetune trains one backbone on images alone. With --mix, or several, they are frozen."
        )
    embedders = tuple(_pretrained(data, name, finetune, image_size) for name in names)
    tuned = embedders[0].tuned
    return Encoders("mlp" if tuned is None else tuned, embedders, _usual_sentence_models(data), is_default)


def _resizing(data: Data, size: int) -> "Embedder":
    from elsewhere.features.backbones.embedder import Embedder
    from elsewhere.features.backbones.framing import Framing

    return Embedder(Framing(size, size), scale=_scale_of(data))


def _pretrained(data: Data, encoder: object, finetune: str, image_size: int | None) -> "Embedder":
    from elsewhere.features.backbones import image_models
    from elsewhere.features.backbones.embedder import Embedder

    schema = data.schema
    if not (are_images(schema) and isinstance(encoder, str)):
        raise unknown("encoder", encoder, ENCODERS)
    if not image_models.names_a_backbone(encoder):
        error = unknown("encoder", encoder, [*ENCODERS, *PRETRAINED])
        raise InputError(f"{error} Or name another timm or Hugging Face image model, or its folder.")
    if isinstance(data.x, Stream):
        raise InputError(
            f"A Dataset brings its own transforms, so it needs its own network and not {encoder}. Give "
            "that as encoder=, or as --encoder mine.py:Net, with finetune 'all' or 'none'."
        )
    if not (_are_files(schema) or (schema.pixels and schema.shape[0] in (1, 3))):
        raise InputError(f"{encoder} needs image files, or uint8 arrays [rows, 1 or 3, height, width].")
    backbone = image_models.pretrained(encoder)
    framing = backbone.blueprint.framing
    if as_domainbed := bool(data.protocol and data.protocol.tunes_as_domainbed):
        framing = type(framing)(framing.height, framing.width)
    embedder = Embedder(
        framing.at(image_size) if image_size else framing,
        backbone,
        finetune,
        _scale_of(data),
        fits_head=not as_domainbed,
    )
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


def _usual_sentence_models(data: Data) -> "tuple[SentenceModel, ...]":
    """None was asked for, so texts that cannot be embedded here still get a model of their words."""
    columns = [data.inputs[name].categories for name in data.schema.columns_of(TEXT)]
    if not (columns and find_spec("transformers")):
        return ()
    try:
        return (_sentence_model(FOR_ENGLISH if all(map(is_english, columns)) else FOR_OTHER_LANGUAGES),)
    except InputError as error:
        warnings.warn(f"Texts are taken by their words alone. {error}", stacklevel=7)
        return ()
