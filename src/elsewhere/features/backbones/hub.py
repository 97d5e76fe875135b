"""Files from the Hugging Face Hub. The cache is asked first, and a Hub that is silent is soon given up.

timm and Transformers, which are optional and slow to import, so they are imported when first needed.
"""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from elsewhere.core.errors import InputError, how_to_install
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


HUB, PATIENCE_SECONDS = "huggingface_hub", 5


def cached_folder(repository: str, file: str) -> Path | None:
    """Return the folder in which the Hub's cache has this file of a repository. It asks no network."""
    found = library(HUB).try_to_load_from_cache(repository, file)
    return Path(found).parent if isinstance(found, str) else None


def require_an_answer() -> None:
    """Raise an error unless the Hub gives some answer within a few seconds.

    Behind a firewall that drops packets, the Hub's own client would go on trying for minutes.
    """
    address, session = library(f"{HUB}.constants").ENDPOINT, library(f"{HUB}.utils").get_session()
    answer: Future[object] = Future()

    def ask() -> None:
        try:
            answer.set_result(session.head(address, timeout=2 * PATIENCE_SECONDS))
        except Exception as error:  # its class depends on the version of the Hub's client
            answer.set_exception(error)

    # A request's own timeout does not cover looking up the name, and starts again for each of its addresses.
    threading.Thread(target=ask, daemon=True).start()
    try:
        answer.result(PATIENCE_SECONDS)
    except TimeoutError:
        raise TimeoutError(f"The Hub gave no answer in {PATIENCE_SECONDS:g} seconds.") from None


def folder_with(repository: str, files: Sequence[str], optional: Sequence[str]) -> Path:
    """Return a folder with a repository's files, and with the optional files that it has."""
    folders = [cached_folder(repository, file) for file in files]
    if not (folders[0] and all(folders)):
        return _downloaded(repository, files, optional)
    # Transformers fetches only the files that it needs, and notes those that it missed in `.no_exist`.
    is_partial = (folders[0].parents[1] / ".no_exist").exists()
    if is_partial and any(library(HUB).try_to_load_from_cache(repository, f) is None for f in optional):
        with suppress(Exception):  # the cached files are enough
            return _downloaded(repository, files, optional)
    return folders[0]


def _downloaded(repository: str, files: Sequence[str], optional: Sequence[str]) -> Path:
    """Download the files and return their folder. The optional ones go first, so a stop cannot lose them."""
    require_an_answer()
    download = library(HUB).hf_hub_download
    for file in optional:
        with suppress(library(f"{HUB}.errors").EntryNotFoundError):
            download(repository, file)
    paths = [Path(download(repository, file)) for file in files]
    return paths[-1].parent
