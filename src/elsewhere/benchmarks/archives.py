"""Getting a data set's files: downloaded or given, unpacked safely, and put in place only when whole."""

import errno
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import IO

from elsewhere.core.errors import InputError
from elsewhere.core.files import atomically, remove, remove_drafts_of
from elsewhere.core.limits import require_expansion

CHUNK_BYTES = 2**20
DAMAGE = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, RuntimeError)
# What a wrong offset or name in an archive leads to. Others, such as a full disk, are no fault of its own.
DAMAGE_CODES = (None, errno.EINVAL, errno.ENAMETOOLONG, errno.EEXIST, errno.EISDIR, errno.ENOTDIR)


def install(
    target: Path,
    sources: Sequence[Path],
    urls: Sequence[str],
    by_hand: str,
    arrange: Callable[[Sequence[Path], Path], None],
    md5: str | None = None,
) -> None:
    """Put a data set's files in the folder `target`, which appears only once it is whole.

    Args:
        sources: the user's archives or folders. Without any, `urls` are downloaded.
        by_hand: how else to get the files, for an error's message.
        arrange: fills a new folder from the given and the unpacked folders.
        md5: the download's sum, where its makers publish one.
    """
    if target.is_dir() and any(target.iterdir()):
        if sources:
            raise InputError(f"{target} is already there. Delete it first to replace it.")
        return
    if not (sources or urls):
        raise InputError(f"There is no stable address to download from. {by_hand}")
    remove_drafts_of(target)
    # Finished downloads are kept until all is in place, so that a failure repeats none of them.
    downloads = target.with_name(f".{target.name}.downloads")
    sources = sources or [_download(url, downloads, by_hand, md5) for url in urls]
    with atomically(target) as draft:
        unpacked = draft / ".unpacked"
        unpacked.mkdir(parents=True)
        for archive in (source for source in sources if not source.is_dir()):
            try:
                unpack(archive, unpacked)
            except InputError as error:
                if archive.parent == downloads:
                    archive.unlink()
                raise InputError(f"{error} {by_hand}") from error
        arrange([unpacked, *(source for source in sources if source.is_dir())], draft)
        remove(unpacked)
    remove(downloads)


def place(source: Path, target: Path) -> None:
    """Move what was unpacked, and copy what is the user's."""
    if ".unpacked" in source.parts:
        source.replace(target)
    else:
        (shutil.copytree if source.is_dir() else shutil.copyfile)(source, target)


def unpack(archive: Path, folder: Path) -> None:
    """Unpack a zip or tar archive. Only plain files are written, and none outside the folder."""
    if not archive.is_file():
        raise InputError(f"There is no file or folder {archive}.")
    try:
        for name, content in _files(archive):
            path = PurePosixPath(name.replace("\\", "/"))
            target = folder.joinpath(*path.parts)
            if (
                path.is_absolute()
                or ".." in path.parts
                or not target.resolve().is_relative_to(folder.resolve())
            ):
                raise InputError(f"{archive} would write outside its folder, to {name}. It was not used.")
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file:
                shutil.copyfileobj(content, file)
    except InputError:
        raise
    except (*DAMAGE, OSError, ValueError) as error:
        if isinstance(error, OSError) and error.errno not in DAMAGE_CODES:
            raise
        raise InputError(f"{archive} is cut off, damaged, or not a zip or tar archive.") from error


def _files(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if not tarfile.is_tarfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            require_expansion(sum(entry.file_size for entry in zipped.infolist()), archive)
            for entry in (entry for entry in zipped.infolist() if not entry.is_dir()):
                with zipped.open(entry) as content:
                    yield entry.filename, content
        return
    with tarfile.open(archive) as tar:
        size = 0
        for member in tar:
            require_expansion(size := size + member.size, archive)
            if member.issym() or member.islnk():
                raise InputError(
                    f"{archive} holds a link, {member.name}, which could lead outside its folder."
                )
            if member.isfile() and (data := tar.extractfile(member)):
                yield member.name, data
        # A tar that is cut between two files ends quietly, but lacks its closing zeros.
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError
        while tar.fileobj.read(CHUNK_BYTES):  # reaches a compressed stream's checksum
            pass


def _download(url: str, folder: Path, by_hand: str, md5: str | None) -> Path:
    from elsewhere.benchmarks.downloads import download

    path = folder / url.rpartition("/")[2]
    download(url, path, by_hand, md5)
    return path
