"""What can be wrong with a row. Compiled code returns these numbers, and `CAUSES` has their messages."""

from chesseval.board.bits import popcount
from chesseval.board.positions import KING, MAX_PIECES, NIBBLE_ONES, matching
from chesseval.runtime.jit import inline

CAUSES: list[str] = []


def fault(cause: str) -> int:
    CAUSES.append(cause)
    return len(CAUSES) - 1


OK = fault("")
NO_FEN = fault("the FEN is missing")
BAD_PIECE = fault("the board holds something that is no piece")
BAD_RANK = fault("a rank does not have 8 squares")
BAD_RANK_COUNT = fault("the board does not have 8 ranks")
BAD_KINGS = fault("each side needs exactly one king")
TOO_MANY_PIECES = fault("more than 32 pieces")
BAD_FIELDS = fault("a FEN has 4 to 6 fields")
BAD_TURN = fault("the side to move is not w or b")
BAD_CASTLING = fault("bad castling rights")
BAD_EN_PASSANT = fault("bad en passant square")
BAD_CLOCK = fault("the move counters are not whole numbers")
BAD_SCORE = fault("the score is not a number, a mate or empty")
BAD_RESULT = fault("the result is not a win, a draw, a loss, a number from 0 to 1, or empty")
BAD_MATE = fault("the row is flagged as a mate, but its score is neither moves to mate nor as large as a mate's")
BAD_QUALIFIER = fault("the score's type is not cp or mate, or its bound is not exact, lower or upper")
BAD_COLUMNS = fault("the line does not have the same fields as the rest of the file")
BAD_QUOTES = fault("a quote is not closed on its line")
BAD_KING_BYTES = fault("the king squares do not match the board")
BAD_MOVE = fault("a move is not possible in its position")
CUT_OFF = fault("the data ends in the middle of a record")
BAD_RECORD = fault("a record needs one fen, score and result line, then e")
BAD_JSON = fault("the line is not a JSON object with a fen and evals that hold a cp or a mate")
BAD_OBJECT = fault("the record is not a JSON object with a single value for each label")
BAD_GAME = fault("the game has an illegal move, a bad FEN tag or the rules of a variant")
BAD_OUTCOME = fault("the result after the moves differs from the Result tag")


@inline
def board_fault(occupied: int, low: int, high: int) -> int:
    """Return the fault in words 0 to 2 of a board, or `OK`."""
    if popcount(occupied) > MAX_PIECES:
        return TOO_MANY_PIECES
    if (low & low >> 1 & low >> 2 | high & high >> 1 & high >> 2) & NIBBLE_ONES:
        return BAD_PIECE
    for king in range(KING, 16, 8):
        if popcount(matching(low, king)) + popcount(matching(high, king)) != 1:
            return BAD_KINGS
    return OK


@inline
def used_codes(word: int, count: int) -> int:
    """Return `word` with all but its first `count` nibbles cleared. Files may hold anything there."""
    return word if count >= 16 else word & ((1 << 4 * max(count, 0)) - 1)
