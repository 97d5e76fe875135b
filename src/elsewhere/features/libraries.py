"""timm and Transformers, which are optional and slow to import, so they are imported when first needed."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from elsewhere.core.errors import InputError
from elsewhere.core.extras import how_to_install
from elsewhere.core.types import Json

TIMM, TRANSFORMERS = "timm", "transformers"
IMPLEMENTATIONS, BUILT_IN = ("_implementation", "_implementation_internal"), ("eager", "sdpa")


def library(name: str) -> Any:
    """Import a module of the vision or the text extra, or say how to install it."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if name.startswith(TIMM):
            fix = f"Without it, --encoder compact-cnn trains from scratch. {how_to_install('vision')}"
        else:
            fix = how_to_install("text")
        raise InputError(f"Pretrained models need {error.name}. {fix}") from error


@contextmanager
def quiet_transformers() -> Iterator[Any]:
    """Transformers without its progress bars, and its report of each weight that a backbone does not use."""
    transformers = library(TRANSFORMERS)
    logging = transformers.utils.logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    if had_bars := logging.is_progress_bar_enabled():
        logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def first_line(error: Exception) -> str:
    """Of a library's error, for a message of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]


def require_built_in(architecture: str) -> None:
    """A name such as `hf-hub:owner/model` would send timm to a hub."""
    if ":" in architecture or not library(TIMM).is_model(architecture):
        raise InputError(f"This timm has no {architecture!r}. Upgrade it.")


def self_contained(config: Json) -> Json:
    """A Transformers configuration, and those inside it, without what would make it turn to the Hub.

    An `attn_implementation` or `experts_implementation` may name a repository of kernels, which is code.
    """
    backbone = config.get("backbone")
    if str(config.get("model_type")).startswith("timm"):
        require_built_in(str(config.get("architecture") or backbone))
    elif isinstance(backbone, str) and not config.get("backbone_config"):
        raise InputError(
            f"The model's configuration only names its backbone, {backbone!r}, which is not fetched."
        )
    return {
        key: self_contained(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not key.endswith(IMPLEMENTATIONS) or value in BUILT_IN
    }
