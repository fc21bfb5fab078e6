"""Ranges of a file on a web server."""

import os
import threading
import time
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import urlsplit

from chesseval.errors import DataError
from chesseval.runtime.secrets import revealed

T = TypeVar("T")

TIMEOUT_SECONDS = 30
OPENING_SECONDS, PATIENT_SECONDS = 3, 180  # for which a failed connection is tried again; a first may be a wrong name
LONGEST_PAUSE = 10
_BUSY = (408, 429, 500, 502, 503, 504)


@lru_cache(256)
def _session(_process: int, _thread: int) -> Any:
    import requests
    from urllib3.util import Retry

    retry = Retry(None, 0, 0, status=20, other=0, status_forcelist=_BUSY, raise_on_status=False)
    retry = retry.new(backoff_factor=0.1, backoff_max=LONGEST_PAUSE)
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))
    return session


def _get(url: str, headers: Mapping[str, str], start: int, end: int) -> Any:
    ranged = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity", **headers}
    return _session(os.getpid(), threading.get_ident()).get(url, headers=ranged, stream=True, timeout=TIMEOUT_SECONDS)


def _facts(response: Any) -> tuple[int, str | None]:
    """A weak ETag serves as well as a strong one here, since it is only compared with itself."""
    headers = response.headers
    size = headers.get("Content-Range", "").rpartition("/")[2] or headers.get("Content-Length", "")
    version = headers.get("ETag", "").removeprefix("W/") or headers.get("Last-Modified")
    return int(size) if size.isdigit() else -1, version


class WebFile:
    def __init__(self, uri: str, url: str | None = None, headers: Mapping[str, str] | None = None) -> None:
        """`uri` names the file in messages, and is its `url` too unless that is given."""
        self._uri, self._url, self._headers = uri, url or revealed(uri), headers or {}
        self._shortcut: str | None = None  # where the server has sent us; such an address expires
        self.size, self.version = self._retried(self._open, OPENING_SECONDS)

    def _retried(self, request: Callable[[], T], seconds: float) -> T:
        from requests import RequestException
        from urllib3.exceptions import HTTPError

        deadline, pause = time.monotonic() + seconds, 0.1
        while True:
            try:
                return request()
            except (RequestException, HTTPError) as error:  # Their own texts hold the address with its secrets.
                cause = getattr(error.args and error.args[0], "reason", None) or type(error).__name__
                if isinstance(error, ValueError) or time.monotonic() > deadline:
                    raise DataError(f"{self._uri}: cannot be fetched: {cause}") from None
            time.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE)

    def _request(self, start: int, end: int) -> Any:
        """A hub allows few requests, and sends each on to a host that allows many."""
        if shortcut := self._shortcut:
            if (response := _get(shortcut, {}, start, end)).ok:
                return response
            response.close()
        response = _get(self._url, self._headers, start, end)
        if response.ok and urlsplit(response.url).netloc != urlsplit(self._url).netloc:
            self._shortcut = response.url
        if response.ok or response.status_code == 416:  # No range fits an empty file.
            return response
        response.close()
        if response.status_code == 404:
            raise DataError(f"{self._uri}: no such object")
        advice = "; it may need a login or a token" if response.status_code in (401, 403) else ""
        raise DataError(f"{self._uri}: the server answers {response.status_code} {response.reason}{advice}")

    def _open(self) -> tuple[int, str | None]:
        """A signed address allows no HEAD, so this asks for one byte."""
        with self._request(0, 1) as response:
            size, version = _facts(response)
            if response.status_code != 416 and size < 0:
                raise DataError(f"{self._uri}: the server does not say how large this is; it may be a web page")
            return size if response.ok else 0, version

    def _read(self, start: int, end: int) -> bytes:
        with self._request(start, end) as response:
            if _facts(response) != (self.size, self.version):
                raise DataError(f"{self._uri}: the object changed while it was being read")
            sent = response.headers.get("Content-Range", f"bytes 0-{self.size - 1}/")
            is_wanted = sent.startswith(f"bytes {start}-{end - 1}/")
            if not is_wanted or len(data := response.raw.read(decode_content=False)) != end - start:
                raise DataError(f"{self._uri}: the server does not send parts of files; download it first")
            return data

    def read(self, start: int, end: int) -> bytes:
        return self._retried(lambda: self._read(start, end), PATIENT_SECONDS)
