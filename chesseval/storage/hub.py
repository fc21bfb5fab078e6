"""Data sets on Hugging Face's hub, as in `hf://datasets/OWNER/NAME@REVISION/PATH`. The revision is optional."""

import os
import re
from typing import Any
from urllib.parse import unquote

from chesseval.errors import DataError
from chesseval.storage.web import WebFile

SCHEME = "hf://"
_URI = re.compile(r"hf://datasets/(?P<name>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?(?:/(?P<path>.*))?")


def _library() -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub

    return huggingface_hub


def _located(uri: str) -> tuple[dict[str, Any], str]:
    """Return the data set, as the library's arguments, and the path in it."""
    if not (found := _URI.fullmatch(uri)):
        raise DataError(f"{uri}: a data set on the hub is written hf://datasets/OWNER/NAME/PATH")
    revision = found["revision"] and unquote(found["revision"])
    return {"repo_id": found["name"], "repo_type": "dataset", "revision": revision}, found["path"] or ""


def hub_file(uri: str) -> WebFile:
    hub, (data_set, path) = _library(), _located(uri)
    try:
        url = hub.hf_hub_url(filename=path, endpoint=os.environ.get("HF_ENDPOINT"), **data_set)
    except ValueError as error:
        raise DataError(f"{uri}: {error}") from None
    return WebFile(uri, url, hub.utils.build_hf_headers())


def files_under(uri: str) -> dict[str, int]:
    """Return the sizes of the files under a folder, by their paths from it. A file has none under it."""
    hub, (data_set, path) = _library(), _located(uri)
    api = hub.HfApi(os.environ.get("HF_ENDPOINT"))
    try:
        entries = list(api.list_repo_tree(path_in_repo=path or None, recursive=True, **data_set))
    except hub.errors.EntryNotFoundError:
        return {}
    except hub.errors.RepositoryNotFoundError:
        raise DataError(f"{uri}: no such data set; a private or gated one needs HF_TOKEN, or `hf auth login`") from None
    except Exception as error:  # Those of the connection belong to a library that differs between versions.
        raise DataError(f"{uri}: cannot be listed: {str(error).splitlines()[0]}") from None
    files = (entry for entry in entries if getattr(entry, "size", 0) and entry.path != path)
    return {entry.path[len(path) :].lstrip("/"): entry.size for entry in files}
