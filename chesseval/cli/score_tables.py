"""The records of `chesseval eval` and `chesseval test` as text."""

from collections.abc import Iterator
from typing import Any

import chess

from chesseval.inference.explain import as_text, blocks_as_text
from chesseval.play.annotation import mate_in_moves
from chesseval.play.game_record import printable

Record = dict[str, Any]


def _cp(cp: float | None) -> str:
    if cp is None:
        return ""
    return f"{cp:+.0f}" if (moves := mate_in_moves(cp)) is None else f"#{moves}"


def _move(record: Record) -> str:
    if record["move"] is None:
        return "start"
    return f"{(record['ply'] + 1) // 2}{'.' if record['ply'] % 2 else '...'} {record['move']}"


def _notes(record: Record) -> str:
    """Give all that a row has beyond its score and its FEN."""
    notes = []
    if "search_cp" in record:
        notes.append(f"search {_cp(record['search_cp'])} with {record['best_move']} at depth {record['depth']}")
    if "label" in record:
        notes.append(f"label {_cp(record['label'])}")
    if "game" in record:
        notes.append(f"game {record['game']}, {_move(record)}")
    elif "result" in record:
        notes.append(f"result {record['result']:g}")
    if "id" in record:
        notes.append(f"id {printable(record['id'])}")
    return "".join(f"  {note}" for note in notes)


def worth_by_square(record: Record) -> dict[chess.Square, float]:
    return {chess.parse_square(name): worth for name, worth in record["pieces"].items()}


def explanation(record: Record) -> Iterator[str]:
    yield "Under each piece: the score with it less the score without it, in centipawns for White."
    yield as_text(chess.BaseBoard(record["fen"].split()[0]), worth_by_square(record))
    yield from blocks_as_text(record.get("blocks", {}))


def position_line(record: Record) -> str:
    cp = record["cp"]
    return f"{cp:+8.{0 if isinstance(cp, int) else 1}f}  {record['fen']}{_notes(record)}"


def game_table(title: str, records: list[Record]) -> Iterator[str]:
    """A game has the column `file` only if its file has scores, and that of the search only if there was one."""
    titles = {"cp": "net", "search_cp": "search", "label": "file"}
    keys = [key for key in titles if any(key in record for record in records)]
    yield f"game {records[0]['game']}: {title}; centipawns for White, after each move"
    heading = f"{'move':<14}" + "".join(f"{titles[key]:>8}" for key in keys)
    yield heading + ("  best reply" if "search_cp" in keys else "")
    for record in records:
        scores = "".join(f"{_cp(record.get(key)):>8}" for key in keys)
        yield f"{_move(record):<14}{scores}  {record.get('ending') or record.get('best_move', '')}".rstrip()


def disagreement_table(records: list[Record]) -> Iterator[str]:
    yield f"{'A':>8}{'B':>8}{'gap':>7}  position"
    for record in records:
        scores = f"{record['cp_a']:+8.0f}{record['cp_b']:+8.0f}"
        yield f"{scores}{record['gap']:7.1%}  {record['fen']}{_notes(record)}"


def suite_table(report: Record) -> Iterator[str]:
    width = max(len("id"), *(len(row["id"]) for row in report["rows"]))
    yield f"{'id':<{width}}  solved  played    {'score':>6}  wanted"
    for row in report["rows"]:
        wanted = "; ".join(f"{opcode} {' '.join(row[opcode])}" for opcode in ("bm", "am") if row[opcode])
        verdict = "yes" if row["solved"] else "no"
        yield f"{printable(row['id']):<{width}}  {verdict:<6}  {row['move']:<8}  {_cp(row['cp']):>6}  {wanted}"
    groups = report["groups"] if len(report["groups"]) > 1 else {}
    for name, counts in [*groups.items(), ("in all", report)]:
        share = counts["solved"] / counts["positions"]
        yield f"{printable(name)}: solved {counts['solved']:,} of {counts['positions']:,} positions, {share:.1%}"
