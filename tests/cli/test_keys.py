"""docs/keys.md comes from the config classes and their comments. `python -m tests.cli.test_keys` writes it."""

import json
from dataclasses import is_dataclass

from chesseval.config.descriptions import described_keys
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


def rows(keys):
    for name, default, description in keys:
        yield f"| `{name}` | `{default if isinstance(default, str) else json.dumps(default)}` | {description} |"


def page():
    config, head = Config(), "| key | default | |\n|---|---|---|"
    lines = ["# Every key", "", "Generated from `chesseval/config/`. A preset changes some of these defaults.", ""]
    lines += [head, *rows(key for key in described_keys(config) if "." not in key.name)]
    for name, group in vars(config).items():
        if is_dataclass(group):
            more = [f"[More about these]({PAGES[name]}).", ""] if name in PAGES else []
            lines += ["", f"## {name}", "", *more, head, *rows(described_keys(group, f"{name}."))]
    return "\n".join(lines) + "\n"


def test_the_page_of_keys_is_current():
    assert PAGE.read_text() == page()


if __name__ == "__main__":
    PAGE.write_text(page())
