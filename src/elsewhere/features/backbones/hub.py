"""Access to the Hugging Face Hub, and to timm and Transformers, which are optional and slow to import.

The Hub's cache is asked first, a silent Hub is soon given up, and no configuration may fetch code.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

from elsewhere.core.errors import InputError, how_to_install
from elsewhere.core.phrasing import option
from elsewhere.core.types import Json

TIMM, TRANSFORMERS, HUB = "timm", "transformers", "huggingface_hub"
PATIENCE_SECONDS = 5
# A configuration's keys with these endings choose a layer's code. Only the built-in values fetch none.
IMPLEMENTATIONS, BUILT_IN = ("_implementation", "_implementation_internal"), ("eager", "sdpa")


def library(name: str) -> Any:
    """Import a module of the vision or the text extra, or say how to install it."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        fix = how_to_install("vision" if name.startswith(TIMM) else "text")
        if name.startswith(TIMM):
            fix = f"Without it, {option('encoder', 'compact-cnn')} trains from scratch. {fix}"
        raise InputError(f"Pretrained models need {error.name}. {fix}") from error


@contextmanager
def quiet_transformers() -> Iterator[Any]:
    """Yield Transformers with its progress bars and its reports of unused weights turned off."""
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


def cached_folder(repository: str, file: str) -> Path | None:
    """Return the folder in which the Hub's cache has this file of a repository. It asks no network."""
    found = library(HUB).try_to_load_from_cache(repository, file)
    return Path(found).parent if isinstance(found, str) else None


def require_an_answer() -> None:
    """Raise a `ConnectionError` unless the Hub gives some answer within a few seconds.

    Behind a firewall that drops packets, the Hub's own client would go on trying for minutes. The request
    runs in a thread, since its timeout leaves out the look-up of the name and starts again for each address.
    """
    address, session = library(f"{HUB}.constants").ENDPOINT, library(f"{HUB}.utils").get_session()
    with ThreadPool(1) as thread:
        request = thread.apply_async(session.head, [address], {"timeout": 2 * PATIENCE_SECONDS})
        request.wait(PATIENCE_SECONDS)
    if not request.ready():
        raise ConnectionError(f"The Hub gave no answer in {PATIENCE_SECONDS:g} seconds.")
    request.get()


def folder_with(repository: str, files: Sequence[str], optional: Sequence[str]) -> Path:
    """Return a folder in the Hub's cache with a repository's files, and the optional files that it has.

    The cache also records which files a repository lacks, so the Hub is asked about each file only once.
    """
    cached = all(cached_folder(repository, file) for file in files) and cached_folder(repository, files[0])
    if not cached:
        return _download(repository, "main", files, optional)
    if any(library(HUB).try_to_load_from_cache(repository, file) is None for file in optional):
        with suppress(Exception):  # the cached files are enough if the Hub is silent
            _download(repository, cached.name, files, optional)
    return cached


def self_contained(config: Json) -> Json:
    """Return a Transformers configuration without the entries that would make it turn to the Hub.

    An `attn_implementation` or `experts_implementation` may name a repository of kernels, which is code.
    Nested configurations are treated alike.

    Raises:
        InputError: if the configuration only names another model, which would have to be downloaded.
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


def require_built_in(architecture: str) -> None:
    """Refuse an architecture that timm lacks. A name such as `hf-hub:owner/model` would send it to a hub."""
    if ":" in architecture or not library(TIMM).is_model(architecture):
        raise InputError(f"This timm has no {architecture!r}. Upgrade it.")


@contextmanager
def naming_failures(model: str, files: str) -> Iterator[None]:
    """Turn any error in loading a model into an `InputError` that offers a folder with these files."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the Hub's client, timm and Transformers share no base class for their errors
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:300]
        raise InputError(
            f"Cannot load the {model}: {cause} Check the name and the connection, or give "
            f"{option('encoder')} a folder with the model's {files}."
        ) from error


def _download(repository: str, revision: str, files: Sequence[str], optional: Sequence[str]) -> Path:
    require_an_answer()
    download = partial(library(HUB).hf_hub_download, repository, revision=revision)
    for file in optional:
        with suppress(library(f"{HUB}.errors").EntryNotFoundError):
            download(file)
    paths = [Path(download(file)) for file in files]
    return paths[-1].parent
