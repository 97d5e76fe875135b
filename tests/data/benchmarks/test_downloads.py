"""Downloads from a loopback server that cuts, stalls, refuses and compresses."""

import gzip
import hashlib
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import filelock
import numpy as np
import pytest

import elsewhere as ew
from elsewhere.core import limits
from elsewhere.data.benchmarks import downloads

CONTENT, OTHER = (np.random.default_rng(seed).bytes(400_000) for seed in (0, 1))
PACKED = gzip.compress(CONTENT)
DOWN = [503] * (downloads.RETRIES + 1)


@dataclass
class Host:
    """What the server does, and what it was asked.

    Attributes:
        faults: one for each request in turn: a status, or the share of the body after which it is cut.
        gzips: `label` only sends the header. `always` compresses, and `whole` does so unless given a Range.
    """

    content: bytes = CONTENT
    faults: list = field(default_factory=list)
    ranges: bool = True
    gzips: str = ""
    chunked: bool = False
    stalls: bool = False
    address: str = ""
    starts: list = field(default_factory=list)
    sent: int = 0


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        host = self.server.host
        if self.path.startswith("/moved/"):
            return self.answer(302, {"Location": self.path.removeprefix("/moved")})
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        host.starts.append(start)
        fault = host.faults.pop(0) if host.faults else None
        if isinstance(fault, int):
            return self.answer(fault, {})
        compress = host.gzips == "always" or (host.gzips == "whole" and not start)
        body = gzip.compress(host.content, mtime=0) if compress else host.content
        status, headers = 200, {"Content-Encoding": "gzip"} if compress or host.gzips == "label" else {}
        if start and host.ranges:
            if start >= len(body):
                return self.answer(416, {})
            headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
            status, body = 206, body[start:]
        if host.chunked:
            headers["Transfer-Encoding"] = "chunked"
            body = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
        else:
            headers["Content-Length"] = len(body)
        self.answer(status, headers, body if fault is None else body[: int(fault * len(body))])
        if host.stalls and fault is not None:
            self.rfile.read()  # until the client gives up
        return None

    def answer(self, status, headers, body=b""):
        self.server.host.sent += len(body)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def host(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        http.host = Host(address=f"http://127.0.0.1:{http.server_port}/")
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield http.host
        http.shutdown()


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    asked = []
    monkeypatch.setattr(time, "sleep", asked.append)
    return asked


@pytest.fixture
def get(host, tmp_path):
    """Download a file that should have this content, and check that nothing else is left."""

    def run(expected=CONTENT, name="a.zip", summed=True):
        md5 = hashlib.md5(expected).hexdigest() if summed else None
        downloads.download(host.address + name, tmp_path / name, "Get it by hand.", md5)
        assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {name: expected}

    return run


@pytest.fixture
def _cut_at_half(host, get):
    host.faults = [0.5, *DOWN]
    with pytest.raises(ew.InputError, match=r"Could not download .* try again to resume\. Get it by hand"):
        get()


@pytest.mark.parametrize("moved", ["", "moved/"])
def test_a_cut_at_97_percent_is_resumed_after_a_pause(host, get, pauses, moved):
    host.faults, host.address = [0.97], host.address + moved
    get()
    assert host.sent == len(CONTENT) + downloads.OVERLAP_BYTES
    assert pauses == [1]


@pytest.mark.parametrize("manner", ["chunked", "stalls"])
def test_a_stream_of_unknown_length_or_one_that_stalls_is_resumed(host, get, manner, monkeypatch):
    monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.5)
    host.faults = [0.9]
    setattr(host, manner, True)
    get()
    assert host.starts[-1] > 0.7 * len(CONTENT)


def test_any_number_of_cuts_is_borne_while_the_file_grows(host, get):
    host.faults = [0.1, 0.0, 0.001] * 10  # the last two end before and within the overlap
    get()
    assert host.starts == sorted(host.starts)


@pytest.mark.usefixtures("_cut_at_half")
def test_a_later_call_resumes(host, get):
    get()
    assert host.sent == len(CONTENT) + downloads.OVERLAP_BYTES


def test_a_killed_process_is_resumed(host, get, tmp_path):
    host.faults, host.stalls = [0.9], True
    code = "import sys, pathlib, elsewhere.data.benchmarks.downloads as d\n"
    code += "d.download(sys.argv[1], pathlib.Path(sys.argv[2]), '', None)"
    with subprocess.Popen([sys.executable, "-c", code, host.address + "a.zip", tmp_path / "a.zip"]) as child:
        while child.poll() is None and downloads._size(tmp_path / ".a.zip.part") < len(CONTENT) / 2:
            threading.Event().wait(0.01)
        child.kill()
    get()
    assert host.starts[-1] > 0.4 * len(CONTENT)


def test_a_part_that_is_already_whole_is_finished(host, get, tmp_path):
    (tmp_path / ".a.zip.part").write_bytes(CONTENT)
    get()
    assert host.sent == downloads.OVERLAP_BYTES


def test_a_server_that_ignores_range_sends_it_all_again(host, get):
    host.faults, host.ranges = [0.97], False
    get()


def test_a_busy_server_is_asked_again_after_growing_pauses(host, get, pauses):
    host.faults = [503, 429, 500, 502]
    get()
    assert pauses == [2, 4, 8]


@pytest.mark.parametrize(("fault", "requests"), [(404, 1), (503, 5), (0.0, 5), (0.5, 6)])
def test_a_hopeless_download_ends(host, get, tmp_path, fault, requests):
    host.faults, host.ranges = [fault] * 99, False
    with pytest.raises(ew.InputError, match=r"Could not download .*a\.zip .*Get it by hand"):
        get()
    assert len(host.starts) == requests
    assert not (tmp_path / "a.zip").exists()


def test_a_refused_connection_is_tried_again(host, get, pauses):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        host.address = f"http://127.0.0.1:{unanswered.getsockname()[1]}/"
        with pytest.raises(ew.InputError, match=r"\(ConnectionError\)\. Get it by hand"):
            get()
    assert pauses == [2, 4, 8]


@pytest.mark.parametrize("new", [OTHER, OTHER[:100]], ids=["other", "shorter"])
@pytest.mark.usefixtures("_cut_at_half")
def test_a_file_that_was_replaced_is_not_joined_to_the_old_part(host, get, new):
    host.content = new
    get(new, summed=False)


@pytest.mark.usefixtures("_cut_at_half")
def test_a_change_that_only_the_sum_shows_is_reported_and_the_next_call_starts_clean(host, get, tmp_path):
    host.content = b"new" + CONTENT[3:]
    with pytest.raises(ew.InputError, match=r"wrong content\. It was deleted.*Get it by hand"):
        get(host.content)
    assert not list(tmp_path.iterdir())
    get(host.content)
    assert host.starts[-1] == 0


@pytest.mark.parametrize("faults", [[], [0.97]], ids=["whole", "cut"])
@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize(
    ("name", "gzips"),
    [
        ("a.tar.gz", "label"),
        ("a.tar.gz", "always"),
        ("a.tar.gz", "whole"),
        ("a.zip", "label"),
        ("a.zip", "always"),
        ("a.zip", "whole"),
    ],
)
def test_content_encoding_gzip_gives_the_published_file(host, get, name, gzips, ranges, faults):
    host.content = PACKED if name.endswith(".gz") else CONTENT
    host.gzips, host.chunked, host.ranges, host.faults = gzips, gzips != "label", ranges, list(faults)
    get(host.content, name)
    if ranges and gzips != "whole":
        assert host.sent < 1.2 * len(CONTENT)


def test_a_damaged_encoding_is_wrong_content(host, get, tmp_path):
    host.content, host.gzips = PACKED[:-20], "label"
    with pytest.raises(ew.InputError, match="wrong content"):
        get(summed=False)
    assert not list(tmp_path.iterdir())


def test_an_encoding_is_held_to_the_limit_on_expansion(host, get, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED", 1000)
    host.content, host.gzips = bytes(10**6), "always"
    with pytest.raises(ew.InputError, match="unpacks to over 200 times"):
        get()
    assert not list(tmp_path.iterdir())


def test_the_bar_goes_on_from_where_it_was(host, get, monkeypatch):
    shares = []

    @contextmanager
    def bar(title, visible):
        yield shares.append

    monkeypatch.setattr(downloads, "bar", bar)
    host.faults = [0.5]
    get()
    assert shares == sorted(shares)
    assert shares[-1] == 1


def test_two_callers_share_one_download(host, get, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: downloads.download(host.address, tmp_path / "a.zip", "", None), range(2)))
    get()
    assert host.starts == [0]


def test_a_caller_that_gives_up_waiting_leaves_the_lock_to_its_holder(get, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "FileLock", partial(filelock.FileLock, timeout=0))
    with downloads._locked(tmp_path / "a.zip"):
        for _ in range(2):
            with pytest.raises(filelock.Timeout):
                get()
