"""Kills runs at random moments, and checks that each resumes to the net of an unbroken run.

`python -m tests.training.kills 30` is the long form, which goes through the formats in turn.
"""

import contextlib
import io
import itertools
import random
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from chesseval.cli.main import main
from chesseval.formats.writers import as_table, encode
from tests.formats.writers import BINARY, as_pgn, for_mover
from tests.support import game_rows, positions_of, python, write

BUSY = [  # all that a run has to remember is in use
    *("schedule=plateau", "schedule.patience=1", "optim.lr=0.05", "optim.average=0.9", "loss.result_weight_end=0.5"),
    *("filter.random_skip=0.1", "data.shuffle_rows=400", "train.log_every=1", "threads=2", "model.hidden=16"),
    *("train.batch_size=256", "data.holdout=0.2", "train.dashboard=false"),
]


def write_formats(folder, rows):
    for name, writer in BINARY.items():
        write(folder / name, writer(rows))
    for ending in (".csv", ".csv.zst", ".txt.gz"):
        write(folder / f"a{ending}", encode(positions_of(rows), ending))
    write(
        folder / "a.epd",
        "".join(f'{row.board.epd()} ce {for_mover(row, row.cp)}; c9 "{row.result}";\n' for row in rows),
    )
    as_table(positions_of(rows)).write_parquet(folder / "a.parquet")
    return folder


def train(*overrides):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as notices:
        status = main(["train", *map(str, overrides)])
    assert status == 0 and "changed" not in notices.getvalue(), notices.getvalue()


def kill_and_resume(data, folder, rng):
    """Returns the files that the kill left. The size of the log tells how far the run has come."""
    settings = [f"data.train={data}", *BUSY, "train.steps=120", "train.val_every=10", "train.checkpoint_every=3"]
    whole, killed = folder / "whole", folder / "killed"
    train(*settings, f"run_dir={whole}")
    wanted = rng.random() * next(whole.glob("events*")).stat().st_size
    # With no programs on the PATH, which also shows that no compiler is needed.
    process = python("train.py", *settings, f"run_dir={killed}", path="")
    while process.poll() is None and not any(log.stat().st_size >= wanted for log in killed.glob("events*")):
        time.sleep(0.002)
    time.sleep(0.02 * rng.random())
    process.kill()
    errors = process.communicate()[1]
    assert process.returncode != 0 and "error" not in errors.lower(), errors
    left = sorted(path.name for path in killed.rglob("*") if path.suffix in (".pt", ".partial", ".bin"))
    train(f"resume={killed}")
    assert (killed / "net.bin").read_bytes() == (whole / "net.bin").read_bytes()
    assert not list(killed.rglob("*.partial"))
    return left


def long_form(kills):
    with TemporaryDirectory() as name:
        rng, rows = random.Random(0), game_rows(24)
        mix = write_formats(Path(name, "mix"), rows)
        write(mix / "a.pgn", as_pgn(rows, lambda row, _: f"{for_mover(row, row.cp) / 100:+.2f}/1"))
        for number, data in zip(range(kills), itertools.cycle([*sorted(mix.iterdir()), mix])):
            left = kill_and_resume(data, Path(name, str(number)), rng)
            print(f"{number + 1}: {data.name} resumed to the same net from", *left or ["its config"], flush=True)


if __name__ == "__main__":
    long_form(int(sys.argv[1]))
