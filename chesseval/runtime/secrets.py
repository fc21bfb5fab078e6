"""Passwords and tokens in URIs. Each is exchanged for a placeholder as it comes in, and put back only for a request.

So nothing that is shown or stored can hold one. They are kept in the environment, where worker processes find them.
"""

import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

PLACEHOLDER = "HIDDEN"
_VARIABLE = "CHESSEVAL_URI_SECRETS"
_END = r"\s'\",\]}"
_URI = re.compile(
    r"(?P<scheme>[A-Za-z][\w+.-]*://)"
    r"(?:(?P<login>[^\s/:@,]*:(?!\d+(?:[/?,]|$))(?:(?!://)\S)*?|[^\s/?,]+?)@(?![^\s/?,]*@))?"
    rf"(?P<host>[^/?#{_END}]+)(?P<path>[^?{_END}]*)(?:\?(?P<query>(?:(?!::)[^{_END}])*))?"
)
_PUBLIC_PARAMETERS = {"download", "dl", "raw", "export", "format", "ref", "revision", "versionid"}
_CONTAINER_SCHEMES = ("abfs://", "abfss://", "wasb://", "wasbs://")  # there, what stands before the @ is a container


def is_uri(path: str) -> bool:
    return "://" in path


def _known() -> dict[str, dict[str, str]]:
    """Return, for each host, the secret that each placeholder stands for."""
    return json.loads(os.environ.get(_VARIABLE, "{}"))


def _placeholder(host: str, secret: str) -> str:
    if not secret or re.fullmatch(rf"{PLACEHOLDER}\d*", secret):
        return secret
    known = _known()
    own = known.setdefault(host, {})
    if secret not in own.values():
        own[f"{PLACEHOLDER}{len(own) + 1 if own else ''}"] = secret
        os.environ[_VARIABLE] = json.dumps(known)
    return next(name for name, value in own.items() if value == secret)


def _exchanged(text: str, exchange: Callable[[str, str], str]) -> str:
    """Apply `exchange(host, part)` to the login and to the private parameters of each URI in the text."""

    def parameter(host: str, item: str) -> str:
        name, equals, value = item.partition("=")
        if name.lower() in _PUBLIC_PARAMETERS:
            return item
        return f"{name}={exchange(host, value)}" if equals else exchange(host, item)

    def uri(found: re.Match[str]) -> str:
        scheme, login, host, path, query = found.group("scheme", "login", "host", "path", "query")
        if login is not None and (":" in login or scheme not in _CONTAINER_SCHEMES):
            login = exchange(host, login)
        if query is not None:
            path += "?" + "&".join(parameter(host, item) for item in query.split("&"))
        return scheme + ("" if login is None else f"{login}@") + host + path

    return _URI.sub(uri, text) if is_uri(text) else text


def hidden(value: Any) -> Any:
    """Replace the secrets in a text, or in lists and mappings that hold texts, with placeholders."""
    if isinstance(value, Mapping):
        return {key: hidden(item) for key, item in value.items()}
    if isinstance(value, list):
        return [hidden(item) for item in value]
    return _exchanged(value, _placeholder) if isinstance(value, str) else value


def revealed(text: str) -> str:
    """Put the secrets back into a text. A placeholder that an earlier process made stays as it is."""
    return _exchanged(text, lambda host, part: _known().get(host, {}).get(part, part))


def lacks_secret(uri: str) -> bool:
    return bool(re.search(rf"(?:://|[?&=]){PLACEHOLDER}\d*(?:[@&]|$)", revealed(uri)))
