"""Transposes between sixteen 4-element rows and four 16-element columns. Shuffles are faster than gathers."""

from boostproper.simd.sums import Values

GROUP_SIZE = 4
_WIDTH = GROUP_SIZE * GROUP_SIZE


def to_columns(rows: list[Values]) -> list[Values]:
    def concatenate(a: Values, b: Values) -> Values:
        return a.shuffle(range(2 * a.value.type.count), b)

    return _transpose_squares(
        [
            concatenate(concatenate(rows[i], rows[i + 4]), concatenate(rows[i + 8], rows[i + 12]))
            for i in range(GROUP_SIZE)
        ]
    )


def to_rows(columns: list[Values]) -> list[Values]:
    transposed = _transpose_squares(columns)
    return [
        vector.shuffle(range(start, start + GROUP_SIZE))
        for start in range(0, _WIDTH, GROUP_SIZE)
        for vector in transposed
    ]


def _transpose_squares(vectors: list[Values]) -> list[Values]:
    """Transpose each of the four 4 × 4 blocks of the matrix whose rows are `vectors`."""

    def shuffle(a: Values, b: Values, pattern: tuple[int, ...]) -> Values:
        return a.shuffle(
            [start + i % 4 + _WIDTH * (i // 4) for start in range(0, _WIDTH, GROUP_SIZE) for i in pattern], b
        )

    a, b, c, d = vectors
    pairs = [(shuffle(a, b, half), shuffle(c, d, half)) for half in ((0, 4, 1, 5), (2, 6, 3, 7))]
    return [shuffle(first, second, half) for first, second in pairs for half in ((0, 1, 4, 5), (2, 3, 6, 7))]
