"""Train a net: `python train.py [overrides]`, the same as `chesseval train [overrides]`."""

import sys

from chesseval.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
