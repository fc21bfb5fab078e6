"""Rows in each format, written from the formats' descriptions with python-chess."""

import io
import itertools
import json
import struct
import tarfile
import zipfile

import chess
import chess.pgn
import numpy as np

from chesseval.board.notation import from_chess
from chesseval.formats.binpack_writer import encode_games
from tests.support import positions_of

SPELT = {1.0: "1-0", 0.5: "1/2-1/2", 0.0: "0-1"}


def for_mover(row, value):
    return value if row.board.turn else -value


def games_of(rows):
    return [list(game) for _, game in itertools.groupby(rows, lambda row: row.game)]


def pieces(board, castling=0):
    codes = [
        (6 if castling >> square & 1 else piece.piece_type - 1) + 8 * (not piece.color)
        for square, piece in sorted(board.piece_map().items())
    ]
    return struct.pack("<Q", board.occupied) + sum(code << 4 * i for i, code in enumerate(codes)).to_bytes(16, "little")


def marlin_record(row, cp=None):
    board = row.board
    state = (board.ep_square if board.has_legal_en_passant() else 64) | 128 * (not board.turn)
    labels = row.cp if cp is None else cp, int(2 * row.result)
    return pieces(board, board.castling_rights) + struct.pack(
        "<BBHhBx", state, board.halfmove_clock, board.fullmove_number, *labels
    )


def as_mover(row):
    board = row.board.copy() if row.board.turn else row.board.mirror()
    cp, result = (row.cp, row.result) if row.board.turn else (-row.cp, 1 - row.result)
    return row._replace(fen=board.fen(), board=board, cp=cp, result=result)


def bullet_record(row):
    _, cp, result, _, board, _ = as_mover(row)
    return pieces(board) + struct.pack(
        "<hBBB3x", cp, int(2 * result), board.king(chess.WHITE), board.king(chess.BLACK) ^ 56
    )


def viri_games(rows):
    games = games_of(rows)
    entries = [b"".join(struct.pack("<Hh", from_chess(row.board, row.move), row.cp) for row in game) for game in games]
    return b"".join(marlin_record(game[0], 0) + own + bytes(4) for game, own in zip(games, entries, strict=True))


def binpack_games(rows):
    games = positions_of(rows)
    games.move[:], games.game[:] = [from_chess(row.board, row.move) for row in rows], [row.game for row in rows]
    games.cp[:] /= 2.08  # so that the file holds the rows' own numbers
    return encode_games(games, np.diff(games.game, prepend=-1) != 0)


def rights(board):
    """K, Q, k, q."""
    sides = board.has_kingside_castling_rights, board.has_queenside_castling_rights
    return [has(colour) for colour in (chess.WHITE, chess.BLACK) for has in sides]


def sfbin_record(row):
    board, move = row.board, row.move
    fields = [(not board.turn, 1), (board.king(chess.WHITE), 6), (board.king(chess.BLACK), 6)]
    for piece in (board.piece_at(square ^ 56) for square in chess.SQUARES):
        if not piece:
            fields.append((0, 1))
        elif piece.piece_type != chess.KING:
            fields += [(1, 1), (piece.piece_type - 1, 3), (not piece.color, 1)]
    fields += [(right, 1) for right in rights(board)]
    fields += [(1, 1), (board.ep_square, 6)] if board.has_legal_en_passant() else [(0, 1)]
    fields += [(board.halfmove_clock & 63, 6), (board.fullmove_number, 16), (board.halfmove_clock >> 6, 1)]
    bits = int("".join(f"{value:0{size}b}" for value, size in reversed(fields)), 2)
    kind = 3 if board.is_castling(move) else 2 if board.is_en_passant(move) else bool(move.promotion)
    target = move.to_square & 56 | 7 * board.is_kingside_castling(move) if kind == 3 else move.to_square
    code = target | move.from_square << 6 | (move.promotion or 2) - 2 << 12 | kind << 14
    labels = for_mover(row, row.cp), code, board.ply(), for_mover(row, int(2 * row.result - 1))
    return bits.to_bytes(32, "little") + struct.pack("<hHHbB", *labels, 255)


def grapheus_file(rows):
    def record(row):
        board, packed = row.board, pieces(row.board)
        state = sum(right << bit for bit, right in enumerate(rights(board))) | 128 * (not board.turn)
        square = board.ep_square if board.has_legal_en_passant() else 64
        clocks = board.fullmove_number, board.halfmove_clock
        return packed[8:] + packed[:8] + struct.pack("<4Bhbx", *clocks, state, square, row.cp, int(2 * row.result - 1))

    return struct.pack("<Q1280x", len(rows)) + b"".join(map(record, rows))


def monty_entry(row):
    board, move, target = row.board, row.move, row.move.to_square
    flag = 4 * board.is_capture(move) + (6 + move.promotion if move.promotion else board.is_en_passant(move))
    if board.is_castling(move):
        flag, file = (2, 6) if board.is_kingside_castling(move) else (3, 2)
        target = target & 56 | file
    elif board.piece_type_at(move.from_square) == chess.PAWN and abs(target - move.from_square) == 16:
        flag = 1
    return struct.pack("<Hh", move.from_square << 10 | target << 4 | flag, row.cp)


def monty_games(rows):
    def start(row):
        b = row.board
        boards = b.occupied_co[chess.BLACK], b.rooks | b.queens | b.kings, b.knights | b.bishops | b.kings
        files = [square % 8 for square in chess.SquareSet(b.castling_rights)] if b.chess960 else [0] * 4
        state = not b.turn, 0, 15, b.halfmove_clock, b.fullmove_number, *files, int(2 * row.result)
        return struct.pack("<4Q4BH5B", *boards, b.pawns | b.bishops | b.queens, *state)

    return b"".join(start(game[0]) + b"".join(map(monty_entry, game)) + bytes(4) for game in games_of(rows))


BINARY = {
    "marlin": lambda rows: b"".join(map(marlin_record, rows)),
    "bullet": lambda rows: b"".join(map(bullet_record, rows)),
    "viri": viri_games,
    "binpack": binpack_games,
    "sfbin": lambda rows: b"".join(map(sfbin_record, rows)),
    "grapheus": grapheus_file,
    "monty": monty_games,
}


def as_pgn(rows, comment, **tags):
    """`comment` gets a row and the next one."""
    games = []
    for own in games_of(rows):
        node = game = chess.pgn.Game()
        game.setup(own[0].board)
        game.headers.update(Result=SPELT[own[0].result], **tags)
        for row, after in zip(own, [*own[1:], None], strict=True):
            node = node.add_variation(row.move, comment=comment(row, after))
        games.append(game.accept(chess.pgn.StringExporter(columns=80)) + "\n\n")
    return "".join(games)


def as_plain(rows):
    return "".join(
        f"fen {r.fen}\nmove {r.move}\nscore {for_mover(r, r.cp)}\nply {r.board.ply()}\n"
        f"result {for_mover(r, int(2 * r.result - 1))}\ne\n"
        for r in rows
    )


def as_epd(rows):
    return "".join(f'{r.board.epd()} bm e4; ce {for_mover(r, r.cp)}; c9 "{SPELT[r.result]}";\n' for r in rows)


def as_lichess(rows):
    def line(row):
        deep = {"depth": 30, "pvs": [{"cp": row.cp, "line": f"{row.move} e2e4"}, {"cp": 1, "line": ""}]}
        return json.dumps({"fen": row.board.epd(), "evals": [{"depth": 9, "pvs": [{"mate": 2}]}, deep]}) + "\n"

    return "".join(map(line, rows))


def as_objects(rows):
    return [{"id": [n, {"cp": 1}], "fen": r.fen, "score": r.cp, "result": r.result} for n, r in enumerate(rows)]


def as_jsonl(objects):
    return "".join(json.dumps(each) + "\n" for each in objects)


def as_zip(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def as_tar(members):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        for name, data in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return content.getvalue()
