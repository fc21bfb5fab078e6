"""PGN text to the positions of its main lines, in one compiled pass.

A game of n moves gives n + 1 rows, or one if it has a fault. Each row has a line of text: the comments that stand
between the move that led to it and the move that is played from it.
"""

import itertools
from typing import NamedTuple

import numpy as np

from chesseval.board.faults import BAD_GAME, CUT_OFF, OK
from chesseval.board.fen import SCRATCH_BYTES, from_fens, read_fen
from chesseval.board.moves import castling_move, play, settle_en_passant
from chesseval.board.positions import NO_SQUARE
from chesseval.board.san import castle, is_square, read_move
from chesseval.board.state import EN_PASSANT, FULLMOVE, HALFMOVE, TURN, new_states, pack, unpack
from chesseval.runtime.jit import Array, flag, i64, inline, kernel, routine

TAGS = ("FEN", "Result", "Termination", "Variant", "Event")
RESULTS = ("1-0", "0-1", "1/2-1/2", "*")
# The fields of a game's record. From `_SPANS` on, it holds the start and the end of each tag's value.
FIRST_ROW, LINE, START, FAULT, RESULT, _SPANS = range(6)
_RECORD = _SPANS + 2 * len(TAGS)

_KEYWORDS = (*TAGS, *RESULTS, "O-O-O", "0-0-0", "O-O", "0-0", "--", "Z0", "0000", "@@@@", "\n[Event ")
_FIRST_RESULT = len(TAGS)
_LONG_CASTLING = _FIRST_RESULT + len(RESULTS)
_NULL_MOVE = _LONG_CASTLING + 4
_NEW_GAME = len(_KEYWORDS) - 1
_SPELLINGS = np.array([list(word.encode().ljust(12, b"\0")) for word in _KEYWORDS], np.uint8)
_PADDING = 16
_NEWLINE, _SPACE, _QUOTE = b'\n "'
_ALPHANUMERIC = np.array([byte < 128 and (chr(byte).isalnum() or byte == ord("_")) for byte in range(256)])
_IN_A_WORD = _ALPHANUMERIC | np.isin(np.arange(256), list(b"-=:@"))
_STARTS_A_KEYWORD = np.isin(np.arange(256), list(b"01*O-Z@"))
_TYPOGRAPHY = {
    **dict(zip("\u2654\u2655\u2656\u2657\u2658\u265a\u265b\u265c\u265d\u265e", "KQRBNKQRBN", strict=True)),
    **{"\u00bd": "1/2", "\u2026": "...", "\u00d7": "x", "\u2659": "", "\u265f": "", "\ufeff": ""},
    **dict.fromkeys("\u2011\u2013\u2212", "-"),
}
_START = "rnbqkbnr/pppppppp/8/8/8/8/PPPPPPPP/RNBQKBNR w KQkq - 0 1"


class Games(NamedTuple):
    text: bytes
    records: Array  # int64 [game]
    boards: Array  # [row]
    comments: bytes

    def tag(self, name: str) -> list[bytes]:
        """Return each game's value of a tag; it is empty where the game has none."""
        first = _SPANS + 2 * TAGS.index(name)
        return [self.text[start:end].strip() for start, end in self.records[:, first : first + 2].tolist()]

    def texts(self) -> list[bytes]:
        """Return each game's own text."""
        borders = [*self.records[:, START].tolist(), len(self.text) - _PADDING]
        return [self.text[start:end] for start, end in itertools.pairwise(borders)]


@routine
def _keyword_at(text: Array, at: int, first: int, end: int) -> tuple[int, int]:
    """Return which of `_KEYWORDS[first:end]` stands at `at` (-1 if none), and where it ends."""
    for word in range(first, end):
        size = 0
        while _SPELLINGS[word, size] and _SPELLINGS[word, size] == text[at + size]:
            size += 1
        if not _SPELLINGS[word, size] and (word == _NEW_GAME or not _ALPHANUMERIC[text[at + size]]):
            return word, at + size
    return -1, at


@inline
def _tag_value(text: Array, at: int, size: int) -> tuple[int, int]:
    """Return where the value of the tag at `at` starts and ends, or 0 and 0 if there is no tag."""
    name = at = at + 1
    while _IN_A_WORD[text[at]] or text[at] == ord("+") or text[at] == ord("#"):
        at += 1
    if at == name:
        return 0, 0
    while text[at] == _SPACE or text[at] == ord("\t"):
        at += 1
    if text[at] != _QUOTE:
        return 0, 0
    end = at + 1
    while end < size and text[end] != _NEWLINE:
        closes = text[end + 1] == ord("]") or (text[end + 1] == _SPACE and text[end + 2] == ord("]"))
        if text[end] == _QUOTE and closes and text[end - 1] != ord("\\"):
            break
        end += 1
    return at + 1, end


@inline
def _comment_end(text: Array, at: int, size: int) -> int:
    """Return the offset of the closing brace or, failing that, of the line feed before the next game or the end."""
    while at < size and text[at] != ord("}"):
        if text[at] == _NEWLINE and _keyword_at(text, at, i64(_NEW_GAME), i64(_NEW_GAME + 1))[0] >= 0:
            break
        at += 1
    return at


@inline
def _set_up(text: Array, game: Array, start: Array, board: Array, state: Array, scratch: Array, words: Array) -> int:
    has_fen = game[_SPANS + 1] > game[_SPANS]
    fault = read_fen(text, game[_SPANS], game[_SPANS + 1], board, scratch, words) if has_fen else OK
    unpack(board if has_fen and not fault else start, state)
    state[FULLMOVE] = max(state[FULLMOVE], 1)
    settle_en_passant(state)
    pack(state, i64(0), board)
    return BAD_GAME if fault else OK


@inline
def _word(text: Array, at: int, keyword: int, states: Array) -> tuple[int, int]:
    """Return where the word ends, and its move: 0 if illegal, -1 if it is no move, and -2 for a null move."""
    if keyword >= _NULL_MOVE:
        return at, -2 if text[at - 3] != ord("+") else -1
    if keyword >= _LONG_CASTLING:
        return at, castle(states[0], castling_move(states[0], flag(keyword >= _LONG_CASTLING + 2)), states[1])
    end, has_square = at, False
    if ord("0") <= text[at] <= ord("9"):
        while ord("0") <= text[end] <= ord("9"):
            end += 1
        return end, -1
    while _IN_A_WORD[text[end]]:
        has_square |= is_square(text, end)
        end += 1
    if not has_square:
        return end, -1
    foreign = text[at - 1] > 127 and text[at - 1] != 0xA0 and text[at - 1] != 0x85  # a piece letter in another script
    return end, 0 if foreign else read_move(text, at, end, states[0], states[1])


@kernel
def _read_games(
    text: Array, start: Array, states: Array, scratch: Array, words: Array, games: Array, boards: Array, notes: Array
) -> tuple[int, int, int]:
    """Return the number of games, of rows and of comment bytes. `text` has `_PADDING` at both ends."""
    size, at = len(text) - _PADDING, _PADDING
    state, game = states[0], games[0]
    count = row = noted = first_note = line = counted = depth = 0
    is_open = in_moves = False
    while True:
        byte = text[at] if at < size else 0
        value, end = _tag_value(text, at, size) if byte == ord("[") else (0, 0)
        tag = _keyword_at(text, at + 1, i64(0), i64(len(TAGS)))[0] if value else -1
        keyword, after = -1, at
        if _STARTS_A_KEYWORD[byte]:
            keyword, after = _keyword_at(text, at, i64(_FIRST_RESULT), i64(_NEW_GAME))
        is_result = _FIRST_RESULT <= keyword < _LONG_CASTLING
        is_word = not is_result and (keyword >= 0 or _ALPHANUMERIC[byte])
        has_result = is_open and game[RESULT] >= 0
        if is_word and keyword < 0 and (has_result or not is_open):  # between games, only a move counts
            after, move = _word(text, at, keyword, states)
            if move == -1:
                at = after
                continue
        repeats = is_open and tag >= 0 and game[_SPANS + 2 * tag] != 0
        if is_open and (at >= size or (value and in_moves) or repeats or (has_result and is_word)):
            game[FAULT] = game[FAULT] or (OK if has_result else CUT_OFF)
            if game[FAULT]:
                row, noted = game[FIRST_ROW], first_note
                pack(state, i64(0), boards[row])
            notes[noted] = _NEWLINE
            row, noted = row + 1, noted + 1
            is_open = False
        if at >= size:
            return count, row, noted
        if not is_open and (value or is_word or is_result):
            while counted < at:
                line += text[counted] == _NEWLINE
                counted += 1
            game = games[count]
            count += 1
            is_open, in_moves = True, False
            depth = 0
            first_note = noted
            game[FIRST_ROW], game[LINE], game[START], game[RESULT] = row, line, at, -1
        if is_open and not in_moves and (is_word or is_result or byte == ord("{")):
            game[FAULT] = _set_up(text, game, start, boards[row], state, scratch, words)
            in_moves = True

        if value:
            if tag >= 0:
                game[_SPANS + 2 * tag], game[_SPANS + 2 * tag + 1] = value, end
            at = end
        elif byte == ord("{"):
            end = _comment_end(text, at, size)
            if is_open and not depth:
                for i in range(at + 1, end + 1):
                    notes[noted] = _SPACE if i == end else max(text[i], _SPACE)
                    noted += 1
            at = end
        elif byte == ord(";") or (byte == ord("%") and (at == _PADDING or text[at - 1] == _NEWLINE)):
            while at < size and text[at] != _NEWLINE:
                at += 1
        elif is_result:
            game[RESULT] = game[RESULT] if depth or has_result else keyword - _FIRST_RESULT
            at = after
        elif is_word and not depth and not game[FAULT]:
            at, move = _word(text, after if keyword >= 0 else at, keyword, states)
            if move == 0:
                game[FAULT] = BAD_GAME
            elif move != -1:
                boards[row, 3] |= max(move, 0) << 32
                if move > 0:
                    play(state, move)
                else:
                    state[FULLMOVE] += state[TURN]
                    state[TURN] = 1 - state[TURN]
                    state[EN_PASSANT] = NO_SQUARE
                    state[HALFMOVE] += 1
                notes[noted] = _NEWLINE
                row, noted = row + 1, noted + 1
                pack(state, i64(0), boards[row])
        elif is_word:
            while _IN_A_WORD[text[at]]:
                at += 1
        else:
            depth = max(depth + (byte == ord("(")) - (byte == ord(")")), 0)
            at += 1


def read_games(data: bytes) -> Games:
    if not data.isascii():
        for symbol, plain in _TYPOGRAPHY.items():
            data = data.replace(symbol.encode(), plain.encode())
    text = b" " * _PADDING + data + bytes(_PADDING)
    # A game takes at least a byte, and a move two. Pages that are not written take no memory.
    games, boards = np.zeros((len(data) + 1, _RECORD), np.int64), np.empty((len(data) + 1, 4), np.int64)
    notes, scratch = np.empty(2 * len(data) + 2, np.uint8), np.empty(SCRATCH_BYTES, np.uint8)
    buffers = new_states(2), scratch, scratch.view(np.int64), games, boards, notes
    count, rows, noted = _read_games(np.frombuffer(text, np.uint8), from_fens([_START]).boards[0], *buffers)
    return Games(text, games[:count], boards[:rows], notes[:noted].tobytes())
