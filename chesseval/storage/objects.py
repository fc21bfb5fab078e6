"""Object stores. Every request goes through `with_polars`: like polars' threads, obstore's do not survive a fork."""

import base64
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from chesseval.errors import DataError
from chesseval.runtime.forks import with_polars
from chesseval.runtime.secrets import PLACEHOLDER, hidden, lacks_secret, revealed

PAGE_BYTES = 1 << 16
CACHED_PAGES = 4096
# Exponential back-off with jitter, for as long as a request's signature lasts.
_RETRIES: Any = {
    "backoff": {"init_backoff": timedelta(seconds=0.1), "max_backoff": timedelta(seconds=10), "base": 2},
    "max_retries": 100,
    "retry_timeout": timedelta(minutes=3),
}

_pages: dict[tuple[str, str | None, int], bytes] = {}  # by URI, version and number; the least recently used first


@cache
def _store(root: str, _environment: tuple[tuple[str, str], ...]) -> Any:
    from obstore.store import HTTPStore, from_url

    scheme, _, rest = root.partition("://")
    login, _, host = rest.partition("?")[0].rpartition("@")
    options: dict[str, Any] = {}
    if scheme in ("http", "https"):
        headers = {"Authorization": f"Basic {base64.b64encode(unquote(login).encode()).decode()}"} if login else {}
        options["client_options"] = {"allow_http": scheme == "http", "default_headers": headers}
        root = f"{scheme}://{rest.removeprefix(f'{login}@')}"
    elif scheme.startswith("s3") and ":" in login:
        key_id, _, secret = map(unquote, login.partition(":"))
        return from_url(f"{scheme}://{host}", retry_config=_RETRIES, access_key_id=key_id, secret_access_key=secret)
    has_profile = "AWS_PROFILE" in os.environ or Path("~/.aws").expanduser().exists()
    if root.startswith("s3") and has_profile and "AWS_ACCESS_KEY_ID" not in os.environ:
        from obstore.auth.boto3 import Boto3CredentialProvider

        options["credential_provider"] = Boto3CredentialProvider()
    if scheme in ("http", "https") and "?" in root:
        return HTTPStore.from_url(root, retry_config=_RETRIES, **options)
    return from_url(root + "/") if root == "file://" else from_url(root, retry_config=_RETRIES, **options)


@contextmanager
def _located(uri: str) -> Iterator[tuple[Any, str]]:
    """Yield a URI's store and key, and turn the store's errors into ones that name the URI."""
    from obstore.exceptions import BaseError, PreconditionError

    if lacks_secret(uri):
        advice = f"give the whole URI again, with the secret in place of {PLACEHOLDER}"
        raise DataError(f"{uri}: a password or token is never stored; {advice}")
    place, question_mark, query = uri.partition("?")
    scheme, _, rest = place.partition("://")
    bucket, _, key = rest.partition("/")
    try:
        yield _store(revealed(f"{scheme}://{bucket}{question_mark}{query}"), tuple(os.environ.items())), key
    except PreconditionError:
        raise DataError(f"{uri}: the object changed while it was being read") from None
    except FileNotFoundError:
        raise DataError(f"{uri}: no such object") from None
    except (BaseError, ValueError, ImportError) as error:
        raise DataError(f"{uri}: cannot be read: {hidden(str(error).splitlines()[0])}") from None


def _head(uri: str) -> tuple[int, str | None]:
    with _located(uri) as (store, key):
        facts = store.head(key)
        return facts["size"], facts["e_tag"]


def _keys_under(folder: str) -> list[str]:
    with _located(folder) as (store, key):
        return [entry["path"][len(key) :].lstrip("/") for entry in store.list(key).collect() if entry["size"]]


def _fetch(uri: str, version: str | None, start: int, end: int) -> bytes:
    with _located(uri) as (store, key):
        condition = {"if_match": version} if version else {}
        return bytes(store.get(key, options={"range": (start, end)} | condition).bytes())


def size_and_version(uri: str) -> tuple[int, str | None]:
    return with_polars(_head, uri)


def list_objects(folder: str) -> list[str]:
    """Return the keys under a folder, relative to it. Empty objects only mark folders, and are left out."""
    return with_polars(_keys_under, folder)


class RemoteFile(io.RawIOBase):
    """Reads one version of an object. Recently fetched pages are cached."""

    def __init__(self, uri: str) -> None:
        self._uri, self._at = uri, 0
        self._size, self._version = size_and_version(uri)

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max(offset + (0, self._at, self._size)[whence], 0)
        return self._at

    def readinto(self, buffer: Any) -> int:
        start, end = self._at, min(self._at + len(buffer), self._size)
        if end <= start:
            return 0
        keys = [(self._uri, self._version, n) for n in range(start // PAGE_BYTES, (end - 1) // PAGE_BYTES + 1)]
        pages = [_pages.pop(key, b"") for key in keys]
        if missing := [at for at, page in enumerate(pages) if not page]:
            first, last = (keys[at][2] * PAGE_BYTES for at in (missing[0], missing[-1]))
            data = with_polars(_fetch, self._uri, self._version, first, min(last + PAGE_BYTES, self._size))
            pages[missing[0] : missing[-1] + 1] = [data[at : at + PAGE_BYTES] for at in range(0, len(data), PAGE_BYTES)]
        _pages.update(zip(keys, pages, strict=True))
        for key in list(_pages)[:-CACHED_PAGES]:
            with suppress(KeyError):  # another thread was first
                del _pages[key]
        buffer[: end - start] = b"".join(pages)[start % PAGE_BYTES :][: end - start]
        self._at = end
        return end - start
