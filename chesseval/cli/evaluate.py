"""`chesseval eval`."""

import json
import logging
import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from os.path import exists, expanduser  # unlike those of Path, they take any text
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chesseval.cli import options
from chesseval.cli.outputs import CHECKPOINT, GAMES_FILE, NET, Output, check_outputs, kind_of
from chesseval.config.checks import within
from chesseval.errors import ConfigError, DataError
from chesseval.runtime.secrets import is_uri

if TYPE_CHECKING:
    from chesseval.data.corpus import Corpus
    from chesseval.data.excerpts import Excerpt
    from chesseval.workflows.evaluation import Evaluation, Rows

log = logging.getLogger(__name__)

PLOTTED_GAMES = 12
COMPARED_ROWS = 8000  # of the embedded games, if two nets are given no positions
_FEN_FIELD = re.compile(r"[wb]|-|[KQkqA-Ha-h]{1,4}|[a-h][36]|\d+")


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("net", metavar="NET", help=options.NET_HELP)
    text = "FENs, startpos, or files of games or positions; with none, FENs on standard input. "
    text += "A second net, right after the first, is compared with it"
    parser.add_argument("words", metavar="FEN_OR_FILE", nargs="*", help=text)
    parser.add_argument("--file", action="append", default=[], help="the same as a FILE; it may be repeated")
    parser.add_argument("--quantised", action="store_true", help="the exact integer pass, as in an engine")
    text = "an object a line: fen, cp (White's), cp_stm, and all else that is known"
    parser.add_argument("--json", action="store_true", help=text)
    parser.add_argument("--explain", action="store_true", help="show what each piece, threat and pawn pair adds")
    parser.add_argument("--svg", type=Path, metavar="FILE", help="draw the contributions of one position")
    parser.add_argument("--out", type=Path, metavar="FILE.pgn", help="write the games again, with [%%eval] comments")
    text = f"draw the scores of the first {PLOTTED_GAMES} games"
    parser.add_argument("--plot", type=Path, metavar="FILE.png", help=text)
    text = "with two nets: how many of their largest disagreements to show (default: 10)"
    parser.add_argument("--top", type=int, default=10, metavar="N", help=text)
    options.add_trust(parser)
    options.add_search(parser, "with a limit, the built-in engine also searches each position")
    options.add_reading(parser)


def _is_net(word: str) -> bool:
    """Say whether a word names a net, and not positions. A net from elsewhere is known by being in no data format."""
    from chesseval.formats.registry import holds_positions
    from chesseval.storage.paths import is_run

    if not exists(expanduser(word)):  # noqa: PTH110, PTH111
        return word.endswith((".pt", ".nnue", ".safetensors"))
    if (path := Path(word).expanduser()).is_dir():
        return is_run(path)
    may_be_net = path.is_file() and (path.suffix == ".bin" or kind_of(path) in (CHECKPOINT, NET))
    return may_be_net and not holds_positions(str(path))


def _fens_and_files(words: list[str]) -> tuple[list[str], list[str]]:
    """Tell FENs from files. A FEN without quotes arrives as several words."""
    import chess

    fens: list[str] = []
    files = []
    for word in (chess.STARTING_FEN if word == "startpos" else word for word in words):
        if fens and len(fens[-1].split()) < 6 and _FEN_FIELD.fullmatch(word):
            fens[-1] += f" {word}"
        elif exists(expanduser(word)) or is_uri(word) or re.search(r"[*?]|::|\.\w+$", word):  # noqa: PTH110, PTH111
            files.append(word)
        else:
            fens.append(word)
    return fens, files


def _typed(fens: list[str]) -> "Excerpt":
    from chesseval.board.fen import from_fens
    from chesseval.data.excerpts import Excerpt

    return Excerpt(from_fens(fens), [None] * len(fens), fens=fens)


def _standard_input() -> Iterator["Excerpt"]:
    count = 0
    for number, line in enumerate([] if sys.stdin.isatty() else sys.stdin, 1):
        try:
            if fen := line.strip():
                count += 1
                yield _typed([fen])
        except DataError as error:
            raise DataError(f"standard input, line {number}: {error}") from None
    if not count:
        raise ConfigError("give FENs, startpos, or a file of games or positions")


def _rows(fens: list[str], corpus: "Corpus | None", compares: bool) -> Iterator["Rows"]:
    from chesseval.data.excerpts import Excerpt, excerpts_of
    from chesseval.inference.vectors import game_rows
    from chesseval.workflows.evaluation import Rows

    if fens:
        yield Rows(_typed(fens), 0)
    if corpus:
        games, excerpt = 0, None
        for excerpt in excerpts_of(corpus):
            games += excerpt.pgn is not None
            yield Rows(excerpt, games)
        if excerpt is None:
            raise DataError(f"{' '.join(source.path for source in corpus.sources)}: there are no positions to score")
    elif compares and not fens:
        log.info("comparing on %s of the embedded positions; give a file for others", f"{COMPARED_ROWS:,}")
        positions = game_rows(COMPARED_ROWS)
        yield Rows(Excerpt(positions, [None] * len(positions)), 0)
    elif not fens:
        yield from (Rows(excerpt, 0) for excerpt in _standard_input())


def _compare(args: Namespace, first: "Evaluation", other: str, source: Iterator["Rows"]) -> None:
    from chesseval.cli.score_tables import disagreement_table
    from chesseval.inference.disagreement import Disagreements
    from chesseval.netfile.evaluator import load

    nets, found = (first.net, load(other, args.trust_code)), Disagreements(args.top)

    def add(rows: "Rows") -> None:
        a, b = (net.score_boards(rows.excerpt.positions.boards, args.quantised) for net in nets)

        def record_of(row: int) -> dict[str, Any]:
            scores = {"cp_a": round(float(a[row]), 3), "cp_b": round(float(b[row]), 3)}
            return {"fen": rows.fens[row]} | scores | rows.facts(row)

        found.add(a, b, record_of)

    for rows in source:
        add(rows)
    if args.json:
        print(*map(json.dumps, found.largest), sep="\n")
        return
    print(f"A is {args.net}, and B is {other}. Scores are centipawns for White; the gap is in the expected result.")
    print(*disagreement_table(found.largest), sep="\n")
    sizes = f"B's scores are {found.size_ratio:.2f} times as large"
    print(
        f"in {found.positions:,} positions, they differ by {found.mean_difference:.0f} centipawns on average; {sizes}"
    )


def _show(args: Namespace, evaluation: "Evaluation", rows: "Rows") -> list[dict[str, Any]]:
    """Print the rows' records. Return them if they are a game's."""
    import chess

    from chesseval.cli import score_tables
    from chesseval.inference.explain import as_svg
    from chesseval.storage.writing import write_bytes

    game = list(evaluation.records(rows)) if rows.replay else []
    if rows.replay and not (args.json or args.explain):
        print(*score_tables.game_table(rows.replay.title, game), "", sep="\n", flush=True)
        return game
    for record in game or evaluation.records(rows):
        if args.svg:
            board = chess.BaseBoard(record["fen"].split()[0])
            write_bytes(args.svg, as_svg(board, score_tables.worth_by_square(record)).encode())
        if args.explain and not args.json:
            print(*score_tables.explanation(record), sep="\n")
        print(json.dumps(record) if args.json else score_tables.position_line(record), flush=bool(evaluation.search))
    sys.stdout.flush()
    return game


def _score(args: Namespace, evaluation: "Evaluation", source: Iterator["Rows"]) -> None:
    from chesseval.storage.writing import atomic, write_bytes

    plotted, games = [], 0
    with ExitStack() as stack:
        out = stack.enter_context(atomic(args.out)) if args.out else None
        for rows in source:
            records, games = _show(args, evaluation, rows), rows.game
            if rows.replay and out:
                out.write(rows.replay.annotated([record.get("search_cp", record["cp"]) for record in records]))
            if rows.replay and args.plot and games <= PLOTTED_GAMES:
                plotted.append((f"{games}: {rows.replay.title}", records))
    if args.out:
        log.info("wrote %s", args.out)
    if args.plot:
        from chesseval.training.dashboard.figures import game_scores

        write_bytes(args.plot, game_scores(plotted))
        log.info("wrote %s%s", args.plot, f", with the first {PLOTTED_GAMES} games" if games > PLOTTED_GAMES else "")


def run(args: Namespace) -> None:
    from chesseval.netfile.evaluator import load
    from chesseval.play.pool import PlayerPool
    from chesseval.workflows.evaluation import Evaluation, Search

    other = args.words.pop(0) if args.words and _is_net(args.words[0]) else None
    fens, files = _fens_and_files(args.words)
    files, limit = files + args.file, options.search_limit_of(args)
    within("--top", args.top, 1, 1_000_000)
    if other and (limit or args.explain or args.svg or args.out or args.plot):
        raise ConfigError("two nets are compared by their scores alone; to search, explain, write or plot, give one")
    if args.option and not limit:
        raise ConfigError("--option is for a search; add --nodes, --depth or --movetime")
    if args.svg and (len(fens) != 1 or files):
        raise ConfigError("--svg draws one position; give exactly one FEN")
    corpus = options.open_corpus(args, files, check=False) if files else None
    if (args.out or args.plot) and not (corpus and all(file.format == "pgn" for file in corpus.files)):
        raise ConfigError("--out and --plot are for games; give only PGN files")
    outputs = [Output("--svg", args.svg), Output("--out", args.out, (GAMES_FILE,)), Output("--plot", args.plot)]
    check_outputs(outputs, [args.net, *(corpus.local_files if corpus else ())])

    net, source = load(args.net, args.trust_code), _rows(fens, corpus, compares=bool(other))
    with ExitStack() as stack:
        search = None
        if limit:
            pool = PlayerPool(args.net, options.engine_options(args.option), limit.timeout, net.integer_net)
            search = Search(stack.enter_context(pool), limit, args.workers)
        evaluation = Evaluation(net, args.quantised, args.explain or bool(args.svg), search)
        if other:
            _compare(args, evaluation, other, source)
        else:
            _score(args, evaluation, source)
