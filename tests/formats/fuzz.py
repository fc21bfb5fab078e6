"""Feeds damaged input to every parser: `NUMBA_BOUNDSCHECK=1 python -m tests.formats.fuzz FOLDER ROUNDS [SEED]`.

A read out of range raises IndexError, and a hang ends the process. FOLDER keeps the last input.
"""

import faulthandler
import gzip
import io
import json
import logging
import random
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numba
import numpy as np
import polars as pl

from chesseval.board.fen import parse_fens
from chesseval.config.data import Reading, as_sources
from chesseval.data.corpus import Corpus
from chesseval.errors import ChessevalError
from chesseval.formats.reader import decode_blocks
from tests.formats import writers
from tests.formats.test_pgn import AFTER_THE_MOVE, BEFORE_THE_MOVE, cutechess
from tests.formats.test_texts import EPD_LINES
from tests.support import as_csv, game_rows, write

SIGNS = b'0123456789 \n\r\t,;|"/.-+#{}[]()%\\:=*kKqQrRpPwbahMOx\x00\xff'


def samples():
    """Sound files. A name starts with the format's."""
    rows = [row for row in game_rows() if row.board.ply() < 60][:130]
    comments = [cutechess, *BEFORE_THE_MOVE.values(), lambda row, _: AFTER_THE_MOVE["chessbase"](row)]
    texts = {
        "table": as_csv(rows),
        "table quoted": "fen;score;result\n"
        + "".join(f'"{r.fen}";cp {r.cp};{writers.SPELT[r.result]}\n' for r in rows),
        "table spaced": "".join(f"{r.fen} [%eval {r.cp / 100}] [{r.result}]\n" for r in rows),
        "epd": writers.as_epd(rows[:40]) + "".join(f"{line(r)}\n" for line, _ in EPD_LINES.values() for r in rows[:5]),
        "plain": writers.as_plain(rows),
        "lichess": writers.as_lichess(rows[:40]),
        "jsonl": writers.as_jsonl(writers.as_objects(rows)),
        "json": json.dumps({"positions": writers.as_objects(rows)}, indent=1),
        "pgn": "".join(writers.as_pgn(rows[:12], each) for each in comments) + "{[%evp 0,1,29,3]} 1. e4 (1. d4) *",
        "pgn 960": writers.as_pgn(game_rows(12, True)[:200], lambda *_: ""),
    }
    pl.DataFrame({"fen": [r.fen for r in rows], "cp": [r.cp for r in rows]}).write_parquet(
        parquet := io.BytesIO(), compression="uncompressed"
    )
    files = {name: text.encode() for name, text in texts.items()}
    members = {"a.csv": files["table"][:2000].rpartition(b"\n")[0], "b.csv.gz": gzip.compress(files["table"], mtime=0)}
    packed = {"table zip": writers.as_zip(members), "table tar": writers.as_tar(members)}
    return (
        files | packed | {name: each(rows) for name, each in writers.BINARY.items()} | {"parquet": parquet.getvalue()}
    )


def damage(rng, content, alphabet=range(256)):
    data = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5, 40])):
        at, kind = rng.randrange(len(data) + 1), rng.random()
        if kind < 0.45 and at < len(data):
            data[at] ^= 1 << rng.randrange(8)
        elif kind < 0.85:
            data[at : at + rng.randrange(4)] = bytes(rng.choices(alphabet, k=rng.choice([0, 1, 2, 4, 70])))
        elif kind < 0.95:
            data[at:at] = content[rng.randrange(len(content)) :][: rng.choice([1, 8, 200])] * rng.choice([1, 1, 50])
        else:
            del data[at:]
    return bytes(data)


def check(boards):
    """What is let through has at most 32 pieces, and a king of each colour among them."""
    codes = np.stack([boards[:, 1:3].copy().view(np.uint8) >> shift & 15 for shift in (0, 4)], axis=2).reshape(-1, 32)
    counts = np.bitwise_count(boards[:, 0].copy().view(np.uint64))
    assert (counts <= 32).all()
    assert not (codes * (np.arange(32) >= counts[:, None])).any()
    assert ((codes == 5).sum(axis=1) == 1).all() and ((codes == 13).sum(axis=1) == 1).all()
    return len(boards)


def scanned(path, **reading):
    return Corpus(as_sources(path, Reading(**reading)), threads=1)


def fuzz(rng, path, name, content, rounds):
    """Returns how many inputs were read, and how many refused."""
    sound, accepted = scanned(write(path, content)).files[0], 0
    assert sound.format == name.split()[0]
    for number in range(rounds):
        faulthandler.dump_traceback_later(120, exit=True)  # it may have to compile
        data = damage(rng, content, rng.choice([SIGNS, range(256)]))
        reading = {"skip_bad_rows": rng.random() < 0.7, "format": rng.choice([None, sound.format])}
        with suppress(ChessevalError):
            if number % 4 == 0:  # other bytes than were scanned reach the decoder
                write(path, data)
                block = sound.scan.blocks[0]
                check(decode_blocks([(replace(sound, skip_bad_rows=True), block, data[block.start :])])[0].boards)
            elif number % 8 == 1:
                corpus = scanned(write(path, content), **reading)
                write(path, data)
                assert data == content or not sum(map(len, corpus.read())), "a change went unnoticed"
            else:
                for rows in scanned(write(path, data), **reading).read():
                    check(rows.boards)
            accepted += 1
    return accepted, rounds - accepted


def main(folder, rounds, seed=0):
    assert numba.config.BOUNDSCHECK
    logging.disable()
    rng, fens = random.Random(seed), [row.fen.encode() for row in game_rows()[::7] + game_rows(12, True)[::7]]
    for _ in range(30 * rounds):
        text = damage(rng, rng.choice(fens), b"/ 0123456789kKqQrRpPwb-ah\xff")
        boards, faults = parse_fens(text, np.array([len(text)]))
        check(boards[faults == 0])
    totals = {name: fuzz(rng, folder / "input", name, content, rounds) for name, content in samples().items()}
    faulthandler.cancel_dump_traceback_later()
    print(json.dumps(totals))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
