"""Downloads that retry, resume and are verified. This module is slow to import, so import it where used.

requests and urllib3 transfer and retry, and filelock keeps processes apart. Pooch would not do: it starts
each attempt from nothing, and strips the gzip from a .gz file that is sent with `Content-Encoding: gzip`.
"""

import gzip
import hashlib
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from io import BufferedReader
from pathlib import Path

import requests
from filelock import FileLock
from requests.adapters import HTTPAdapter
from urllib3 import Retry
from urllib3.exceptions import HTTPError as TransferError

from elsewhere.core.errors import InputError
from elsewhere.core.files import atomically
from elsewhere.core.limits import require_expansion
from elsewhere.core.progress import bar

CHUNK_BYTES, OVERLAP_BYTES = 2**16, 2**10
RETRIES, PAUSE_SECONDS, TIMEOUT_SECONDS = 4, 1.0, 60
TEMPORARY_STATUSES = (408, 429, 500, 502, 503, 504)


def download(
    url: str, path: Path, by_hand: str, md5: str | None, is_valid: Callable[[Path], bool] = lambda _: True
) -> None:
    """Fetch a file, unless it is there. It appears only when whole, and a later call resumes a cut one.

    Args:
        by_hand: how else to get the file. It ends each error's message.
        md5: the file's published sum, if it has one.
        is_valid: a further check of the finished file.
    """
    part = path.with_name(f".{path.name}.part")
    with _locked(path):
        if path.exists():
            return
        with atomically(path) as draft:
            try:
                _fetch(url, part)
            except (requests.RequestException, TransferError) as error:
                resume = " What has arrived is kept, so try again to resume." if _size(part) else ""
                raise InputError(
                    f"Could not download {url} ({type(error).__name__}).{resume} {by_hand}"
                ) from error
            whole = _decode(part, draft, named_gzip=path.suffix in (".gz", ".tgz"))
            if not (whole and _has_sum(draft, md5) and is_valid(draft)):
                raise InputError(
                    f"The download of {url} has the wrong content. It was deleted, so another try starts "
                    f"afresh. {by_hand}"
                )


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Wait for any other process that downloads this file, since both would write to one part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = path.with_name(f".{path.name}.lock")
    with FileLock(lock):
        try:
            yield
        finally:
            with suppress(OSError):  # only its holder may delete it, which Windows refuses
                lock.unlink()


def _fetch(url: str, part: Path) -> None:
    """Complete `part` with the bytes as they are sent, whatever their `Content-Encoding`.

    urllib3 repeats a request that fails. It does not repeat one whose body is cut, so this loop does.
    """
    retry = Retry(
        RETRIES,
        other=0,  # such as a bad certificate
        backoff_factor=PAUSE_SECONDS,
        status_forcelist=TEMPORARY_STATUSES,
        raise_on_status=False,
        respect_retry_after_header=False,  # it may ask for hours
    )
    with requests.Session() as session, bar(f"Downloading {url}", True) as tell:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=retry))
        farthest, fruitless = _size(part), 0
        while True:
            try:
                return _fetch_rest(session, url, part, tell)
            except TransferError:
                fruitless = 0 if _size(part) > farthest else fruitless + 1
                farthest = max(farthest, _size(part))
                if fruitless > RETRIES:
                    raise
                time.sleep(PAUSE_SECONDS * 2**fruitless)


def _fetch_rest(session: requests.Session, url: str, part: Path, tell: Callable[[float], None]) -> None:
    """Make one attempt of `_fetch`.

    It asks for the part's last bytes again. If they differ, the file or its compression has changed, and
    the download starts over.
    """
    start = max(_size(part) - OVERLAP_BYTES, 0)
    headers = {"Accept-Encoding": "identity"}
    if start:
        headers["Range"] = f"bytes={start}-"
    with session.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        if start and _belongs_to_another_file(response, part, start):
            part.unlink()
            response.close()
            _fetch_rest(session, url, part, tell)
            return
        response.raise_for_status()
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:  # the server ignores Range
            start = 0
        length = int(response.headers.get("Content-Length", 0))
        with part.open("ab" if start else "wb") as file:
            while chunk := response.raw.read(CHUNK_BYTES, decode_content=False):
                file.write(chunk)
                tell(file.tell() / (start + length) if length else 0)


def _belongs_to_another_file(response: requests.Response, part: Path, start: int) -> bool:
    """Whether the answer to a Range request fails to continue the part. This reads the overlap."""
    if response.status_code != HTTPStatus.PARTIAL_CONTENT:
        return response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE
    with part.open("rb") as file:
        file.seek(start)
        return not file.read().startswith(response.raw.read(OVERLAP_BYTES, decode_content=False))


def _decode(part: Path, target: Path, named_gzip: bool) -> bool:
    """Move the part to `target`, without any gzip that the server added. Return False if that is damaged.

    `Content-Encoding: gzip` cannot tell, since servers also send it with a .gz file as it is. The bytes can:
    a .gz file that was compressed again has a second gzip inside.
    """
    try:
        with part.open("rb") as sent, gzip.open(sent) as inner:
            if _is_gzip(sent) and (not named_gzip or _is_gzip(inner)):
                with target.open("wb") as file:
                    while chunk := inner.read(CHUNK_BYTES):
                        file.write(chunk)
                        require_expansion(file.tell(), part)
                return True
        part.replace(target)
        return True
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return False
    finally:
        part.unlink(missing_ok=True)


def _is_gzip(file: BufferedReader | gzip.GzipFile) -> bool:
    return file.peek(2).startswith(b"\x1f\x8b")


def _has_sum(path: Path, md5: str | None) -> bool:
    if md5 is None:
        return True
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest() == md5


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
