"""timm and Transformers, which are optional and slow to import, so they are imported when first needed."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from elsewhere.core.errors import InputError

TIMM, TRANSFORMERS = "timm", "transformers"


def library(name: str) -> Any:
    """Import a module of the vision extra, or say how to install it."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"Pretrained backbones need {error.name}. Install it with the vision extra, in elsewhere's "
            "folder: pip install '.[vision]'. For a small network without it, use --encoder compact-cnn."
        ) from error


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
