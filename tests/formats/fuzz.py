"""Feeds damaged input to the compiled decoders: `NUMBA_BOUNDSCHECK=1 python -m tests.formats.fuzz FOLDER ROUNDS`.

FOLDER holds a sound file for each format, under the format's name. A read out of range raises IndexError.
"""

import random
import sys
from pathlib import Path

import numba
import numpy as np

from chesseval.board.fen import parse_fens
from chesseval.formats.registry import FORMATS


def damage(rng, content, alphabet=range(256)):
    data = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5, 40])):
        at, kind = rng.randrange(len(data) + 1), rng.random()
        if kind < 0.5 and at < len(data):
            data[at] ^= 1 << rng.randrange(8)
        elif kind < 0.95:
            data[at : at + rng.randrange(4)] = bytes(rng.choices(alphabet, k=rng.choice([0, 1, 2, 4, 70])))
        else:
            del data[at:]
    return bytes(data)


def check(boards, faults):
    """What is let through has at most 32 pieces, and a king of each colour among them."""
    sound = boards[faults == 0]
    codes = np.stack([sound[:, 1:3].copy().view(np.uint8) >> shift & 15 for shift in (0, 4)], axis=2).reshape(-1, 32)
    counts = np.bitwise_count(sound[:, 0].copy().view(np.uint64))
    assert (counts <= 32).all()
    assert not (codes * (np.arange(32) >= counts[:, None])).any()
    assert ((codes == 5).sum(axis=1) == 1).all() and ((codes == 13).sum(axis=1) == 1).all()
    return np.array([len(sound), np.count_nonzero(faults)])


def main(folder, rounds):
    assert numba.config.BOUNDSCHECK
    rng, fens = random.Random(0), (folder / "fen").read_bytes().splitlines()
    texts = (damage(rng, rng.choice(fens), b"/ 0123456789kKqQrRpPwb-ah\xff") for _ in range(10 * rounds))
    totals = {"fen": sum(check(*parse_fens(text, np.array([len(text)]))) for text in texts)}
    for name in ("bullet", "marlin", "viri", "binpack"):
        content = (folder / name).read_bytes()[8 if name == "binpack" else 0 :]
        blocks = (FORMATS[name].decode(None, None, damage(rng, content)) for _ in range(rounds))
        totals[name] = sum(check(block.positions.boards, block.faults) for block in blocks)
    for name, (accepted, refused) in totals.items():
        assert accepted and refused
        print(f"{name}: {accepted} rows accepted, {refused} refused")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
