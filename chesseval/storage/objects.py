"""Object stores. Every request goes through `with_polars`: like polars' threads, obstore's do not survive a fork."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from chesseval.errors import DataError
from chesseval.runtime.forks import with_polars
from chesseval.runtime.secrets import hidden, revealed

# Exponential back-off with jitter, for as long as a request's signature lasts.
_RETRIES: Any = {
    "backoff": {"init_backoff": timedelta(seconds=0.1), "max_backoff": timedelta(seconds=10), "base": 2},
    "max_retries": 100,
    "retry_timeout": timedelta(minutes=3),
}

_PUBLIC_BUCKET = "for a public bucket, set AWS_SKIP_SIGNATURE=true and its AWS_REGION"


@cache
def _store(root: str, _environment: tuple[tuple[str, str], ...]) -> Any:
    from obstore.store import from_url

    scheme, _, rest = root.partition("://")
    login, _, host = rest.partition("?")[0].rpartition("@")
    options: dict[str, Any] = {}
    if scheme.startswith("s3") and ":" in login:
        key_id, _, secret = map(unquote, login.partition(":"))
        return from_url(f"{scheme}://{host}", retry_config=_RETRIES, access_key_id=key_id, secret_access_key=secret)
    has_profile = "AWS_PROFILE" in os.environ or Path("~/.aws").expanduser().exists()
    if root.startswith("s3") and has_profile and "AWS_ACCESS_KEY_ID" not in os.environ:
        from obstore.auth.boto3 import Boto3CredentialProvider

        options["credential_provider"] = Boto3CredentialProvider()
    return from_url(root + "/") if root == "file://" else from_url(root, retry_config=_RETRIES, **options)


@contextmanager
def _located(uri: str) -> Iterator[tuple[Any, str]]:
    """Yield a URI's store and key, and turn the store's errors into ones that name the URI."""
    from obstore.exceptions import BaseError, PreconditionError

    place, question_mark, query = uri.partition("?")
    scheme, _, rest = place.partition("://")
    bucket, _, key = rest.partition("/")
    try:
        yield _store(revealed(f"{scheme}://{bucket}{question_mark}{query}"), tuple(os.environ.items())), key
    except DataError:
        raise
    except PreconditionError:
        raise DataError(f"{uri}: the object changed while it was being read") from None
    except FileNotFoundError:
        raise DataError(f"{uri}: no such object") from None
    except (BaseError, ValueError, ImportError) as error:
        advice = f"; {_PUBLIC_BUCKET}" if scheme.startswith("s3") else ""
        raise DataError(f"{uri}: cannot be read: {hidden(str(error).splitlines()[0])}{advice}") from None


def _head(uri: str) -> tuple[int, str | None]:
    with _located(uri) as (store, key):
        facts = store.head(key)
        return facts["size"], facts["e_tag"]


def _sizes_under(folder: str) -> dict[str, int]:
    with _located(folder) as (store, key):
        entries = store.list(key).collect()
        return {entry["path"][len(key) :].lstrip("/"): entry["size"] for entry in entries if entry["size"]}


def _fetch(uri: str, version: str | None, start: int, end: int) -> bytes:
    with _located(uri) as (store, key):
        condition = {"if_match": version} if version and not version.startswith("W/") else {}  # No weak one matches.
        answer = store.get(key, options={"range": (start, end)} | condition)
        if answer.meta["e_tag"] != version:
            raise DataError(f"{uri}: the object changed while it was being read")
        return bytes(answer.bytes())


def _put(uri: str, content: bytes) -> None:
    with _located(uri) as (store, key):
        store.put(key, content)


class StoredObject:
    def __init__(self, uri: str) -> None:
        self._uri = uri
        self.size, self.version = with_polars(_head, uri)

    def read(self, start: int, end: int) -> bytes:
        return with_polars(_fetch, self._uri, self.version, start, end)


def objects_under(folder: str) -> dict[str, int]:
    """Return the objects' sizes by their keys from the folder. Empty objects only mark folders, and are left out."""
    return with_polars(_sizes_under, folder)


def put_object(uri: str, content: bytes) -> None:
    with_polars(_put, uri, content)
