"""Stockfish's HalfKAv2_hm: 32 king squares on files e to h, each with 11 planes, since the kings share one."""


class HalfKAv2Hm:
    size = 32 * 704

    def index(self, king: int, piece: int, square: int) -> int:
        flip = 0 if king & 4 else 7
        bucket = 4 * (7 - king // 8) + 7 - (king ^ flip) % 8
        plane = min(2 * (piece % 6) + piece // 6, 10)
        return 704 * bucket + 64 * plane + (square ^ flip)

    def factor(self, index: int) -> int:
        return index % 704
