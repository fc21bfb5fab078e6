"""Stale shards: the shards and the held-out part that an earlier `convert` wrote under the same name.

Left beside the new files, they would be read with them. A hidden manifest lists those that may be removed.
"""

import json
import logging
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from chesseval.errors import ConfigError
from chesseval.formats.writers import ending_of
from chesseval.storage.writing import Staging, write_json

log = logging.getLogger(__name__)


def _manifest_of(out: Path) -> Path:
    return out.with_name(f".{out.name}.parts")


def _mark(path: Path) -> list[int]:
    return [path.stat().st_size, path.stat().st_mtime_ns]


def find_stale_shards(out: Path, targets: Collection[Path], inputs: Collection[Path]) -> list[Path]:
    """Return the files to remove. An unlisted file with such a name stays: a shard is an error, others a warning."""
    ending, listed = ending_of(out), {}
    with suppress(OSError, ValueError, TypeError):
        listed = dict(json.loads(_manifest_of(out).read_bytes()))
    family = re.compile(rf"{re.escape(out.name[: -len(ending)])}(-\d{{5}}|\.val)?(?i:{re.escape(ending)})")
    ours = []
    for path in sorted(out.parent.glob("*")):
        named = family.fullmatch(path.name)
        if not named or path in targets or not path.is_file() or any(map(path.samefile, inputs)):
            continue
        if listed.get(path.name) == _mark(path):
            ours.append(path)
        elif out not in targets and (named[1] or "").startswith("-"):
            raise ConfigError(f"{path} would pass for one of the new shards; remove it, or choose another --out")
        else:
            log.warning("%s is not from this conversion, and would be read with it as part of the folder", path)
    return ours


def replace_stale_shards(staging: Staging, out: Path, written: Mapping[Path, Path], stale: Collection[Path]) -> None:
    """Stage the removal of the `stale` files, and the new manifest. `written` maps each target to its staged file."""
    for path in stale:
        staging.path_for(path)  # a target is removed if nothing is written to its staged path
    manifest = staging.path_for(_manifest_of(out))
    if list(written) != [out]:
        write_json(manifest, {target.name: _mark(path) for target, path in written.items()})
