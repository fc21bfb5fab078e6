"""The chunks of a binpack: `BINP`, a length, and so many bytes. Each header is known only from the one before it."""

from typing import Any

from chesseval.config.data import Reading
from chesseval.errors import DataError, option
from chesseval.formats.base import Scan
from chesseval.storage.streams import Block, content_size, is_cut, loose_blocks, opened, read_head, stored_size

MAGIC = b"BINP"
HEADER_BYTES = 8
MAX_CHUNK_BYTES = 100 << 20
USUAL_CHUNK_BYTES = 1 << 20
LOOSE_BYTES = 1 << 24  # A larger file's headers are not all visited, since over a network that would fetch all of it.
BYTES_A_ROW = 3  # an estimate


def _header(stream: Any, start: int) -> tuple[bool, int]:
    """Return whether the magic, or as much of it as the file has left, stands here; and where that chunk ends."""
    stream.seek(start)
    header = stream.read(HEADER_BYTES)
    return MAGIC.startswith(header[:4]), start + HEADER_BYTES + int.from_bytes(header[4:], "little")


def _chunk_end(path: str, stream: Any, start: int, size: int, place: str | None = None) -> int | None:
    """Return where the chunk at `start` ends, or None if there is no whole one before the end of a cut file."""
    if start == size:
        return None
    (has_magic, end), place = _header(stream, start), f"{path}, {place or f'the chunk at byte {start:,}'}"
    if not has_magic:
        raise DataError(f"{place}: it does not start with BINP")
    if (length := end - start - HEADER_BYTES) > MAX_CHUNK_BYTES:
        raise DataError(f"{place}: it claims {length:,} bytes; the limit is {MAX_CHUNK_BYTES >> 20} MiB")
    if end > size and not is_cut(path):
        raise DataError(f"{place}: the file is truncated, {end - size:,} bytes short")
    return end if end <= size else None


def _check_next(path: str, stream: Any, start: int, size: int) -> None:
    """A search would pass over a chunk that leads to a damaged header, so the chunk before it looks two ahead."""
    if end := _chunk_end(path, stream, start, size):
        _chunk_end(path, stream, end, size)


def _first_chunk(stream: Any, block: Block, size: int) -> int | None:
    """The magic also occurs by chance, but then its length hardly ever leads to another."""
    stream.seek(block.start)
    data, at = stream.read(block.end - block.start + len(MAGIC) - 1), -1
    while (at := data.find(MAGIC, at + 1)) >= 0:
        end = _header(stream, start := block.start + at)[1]
        if end <= min(size, start + HEADER_BYTES + MAX_CHUNK_BYTES) and _header(stream, end)[0]:
            return start
    return None


def chunks_from(path: str, stream: Any, block: Block) -> tuple[Block, bytes]:
    """Read the chunks that start in a loose block, as one."""
    size, payloads = stored_size(path), []
    if (start := _first_chunk(stream, block, size)) is None:
        return block, b""
    block = block._replace(start=start)
    while start < block.end and (end := _chunk_end(path, stream, start, size)):
        payloads.append(stream.read(end - start - HEADER_BYTES))
        start = end
    _check_next(path, stream, start, size)
    return block, b"".join(payloads)


def scan_chunks(path: str, _reading: Reading) -> Scan:
    """Make a block of each chunk. Errors count in chunks, since the number of records before one is not known."""
    blocks: list[Block] = []
    size, start = content_size(path), 0
    with opened(path) as stream:
        while end := _chunk_end(path, stream, start, size, f"chunk {len(blocks) + 1}"):
            payload = start + HEADER_BYTES
            blocks.append(Block(payload, end, len(blocks) + 1, (end - payload) // BYTES_A_ROW + 1))
            if len(blocks) == 1 and size > LOOSE_BYTES and not read_head(path, 0)[1]:
                _check_next(path, stream, end, size)
                loose = loose_blocks(end, size, USUAL_CHUNK_BYTES, 1 / BYTES_A_ROW)
                any(chunks_from(path, stream, block)[1] for block in reversed(loose))  # This finds a truncation now.
                return Scan(blocks + loose)
            start = end
    if is_cut(path) and not blocks:
        raise DataError(f"{path}: its first chunk is longer than that; give a larger {option('max_bytes')}")
    return Scan(blocks)
