"""docs/keys.md comes from the config classes and their comments. `python -m tests.cli.test_keys` writes it."""

import inspect
import json
import re
from dataclasses import fields, is_dataclass

from chesseval.config.run import Config
from tests.support import ROOT

PAGE = ROOT / "docs" / "keys.md"
PAGES = {
    "data": "data.md",
    "filter": "data.md#filters",
    "model": "architectures.md",
    "loss": "configuration.md#loss",
    "optim": "recipes.md#optimisers",
    "schedule": "configuration.md#schedules",
    "elo": "matches.md",
}


def meaning(kind, name):
    """The comment after a field, or else the one above it."""
    owner = next(each for each in kind.__mro__ if name in inspect.get_annotations(each))
    above, after = re.search(
        rf"(?m)(?:^    # (.*)\n)?^    {name}: .*?(?:  # (.*))?$", inspect.getsource(owner)
    ).groups()
    assert after or above, f"{kind.__name__}.{name} needs a comment"
    return (after or above).replace("None", "null")


def rows(group, prefix, nested=True):
    for field in fields(group):
        if not is_dataclass(value := getattr(group, field.name)):
            default = value if isinstance(value, str) else json.dumps(value)
            yield f"| `{prefix}{field.name}` | `{default}` | {meaning(type(group), field.name)} |"
        elif nested:
            yield from rows(value, f"{prefix}{field.name}.")


def page():
    config, head = Config(), "| key | default | |\n|---|---|---|"
    lines = ["# Every key", "", "Generated from `chesseval/config/`. A preset changes some of these defaults.", ""]
    lines += [head, *rows(config, "", nested=False)]
    for name, group in vars(config).items():
        if is_dataclass(group):
            more = [f"[More about these]({PAGES[name]}).", ""] if name in PAGES else []
            lines += ["", f"## {name}", "", *more, head, *rows(group, f"{name}.")]
    return "\n".join(lines) + "\n"


def test_the_page_of_keys_is_current():
    assert PAGE.read_text() == page()


if __name__ == "__main__":
    PAGE.write_text(page())
