"""`chesseval eval`."""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chesseval.cli.options import NET_HELP, add_reading, add_trust, open_corpus
from chesseval.cli.outputs import Output, check_outputs
from chesseval.errors import ConfigError, DataError

if TYPE_CHECKING:
    from chesseval.board.positions import Positions


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("net", metavar="NET", help=NET_HELP)
    text = "or startpos; with none and no --file, one a line on standard input"
    parser.add_argument("fens", metavar="FEN", nargs="*", help=text)
    parser.add_argument("--file", action="append", default=[], help="positions in any data format")
    parser.add_argument("--quantised", action="store_true", help="the exact integer pass, as in an engine")
    text = "an object a line: fen, cp (White's), cp_stm, and if quantised raw"
    parser.add_argument("--json", action="store_true", help=text)
    parser.add_argument("--explain", action="store_true", help="show what each piece, threat and pawn pair adds")
    parser.add_argument("--svg", type=Path, metavar="FILE", help="draw the contributions of one position")
    add_trust(parser)
    add_reading(parser)


def _whole_fens(words: list[str]) -> list[str]:
    """Join words into FENs, since a FEN without quotes arrives as several."""
    import chess

    fens: list[str] = []
    for word in (chess.STARTING_FEN if word == "startpos" else word for word in words):
        if fens and "/" not in word and len(fens[-1].split()) < 6:
            fens[-1] += f" {word}"
        else:
            fens.append(word)
    return fens


def _blocks(args: Namespace) -> Iterator[tuple[list[str], "Positions"]]:
    from chesseval.board.fen import from_fens
    from chesseval.board.fen_writer import to_fens
    from chesseval.inference.scorer import joined

    if args.fens:
        yield args.fens, from_fens(args.fens)
    if args.file:
        for rows in joined(open_corpus(args, args.file, check=False).read()):
            yield to_fens(rows), rows
    if not args.fens and not args.file:
        count = 0
        lines = [] if sys.stdin.isatty() else sys.stdin
        for number, line in enumerate(lines, 1):
            try:
                if fen := line.strip():
                    count += 1
                    yield [fen], from_fens([fen])
            except DataError as error:
                raise DataError(f"standard input, line {number}: {error}") from None
        if not count:
            raise ConfigError("give FENs, or --file")


def run(args: Namespace) -> None:
    import chess

    from chesseval.inference.explain import as_svg, as_text, block_contributions, blocks_as_text, contributions
    from chesseval.netfile.evaluator import load
    from chesseval.storage.writing import write_bytes

    args.fens = _whole_fens(args.fens)
    if args.svg and (len(args.fens) != 1 or args.file):
        raise ConfigError("--svg draws one position; give exactly one FEN")
    check_outputs([Output("--svg", args.svg)], [args.net])
    net = load(args.net, args.trust_code)
    config = net.checkpoint.architecture.config
    for fens, rows in _blocks(args):
        scores, outcomes = net.score_boards(rows.boards, args.quantised).tolist(), net.outcomes(rows.boards)
        for row, (fen, value, black) in enumerate(zip(fens, scores, rows.black_to_move, strict=True)):
            cp = round(value) if args.quantised and not config.units_per_pawn else round(value, 3)
            record: dict[str, Any] = {"fen": fen, "cp": cp, "cp_stm": -cp if black else cp}
            if outcomes is not None:
                record["outcomes"] = dict(zip(("white", "draw", "black"), outcomes[row].round(4).tolist(), strict=True))
            if args.quantised:
                record["raw"] = round((-value if black else value) / net.integer_net.cp_per_unit)
                if config.units_per_pawn:
                    record["internal_stm"] = record["raw"]
            if args.explain or args.svg:
                board = chess.BaseBoard(fen.split()[0])
                values = contributions(partial(net.evaluate, quantised=args.quantised), board, fen.split()[1])
                record["pieces"] = {chess.square_name(square): round(worth, 3) for square, worth in values.items()}
                if config.inputs and net.checkpoint.architecture.built_in_head:
                    record["blocks"] = block_contributions(net.integer_net, board, fen.split()[1])
                if args.svg:
                    write_bytes(args.svg, as_svg(board, values).encode())
                if args.explain and not args.json:
                    print(as_text(board, values), *blocks_as_text(record.get("blocks", {})), sep="\n")
            print(json.dumps(record) if args.json else f"{cp:+8.{0 if isinstance(cp, int) else 1}f}  {fen}")
        sys.stdout.flush()
