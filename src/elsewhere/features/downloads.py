"""Files from the Hugging Face Hub. The cache is asked first, and a Hub that is silent is soon given up."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from elsewhere.features.libraries import library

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
