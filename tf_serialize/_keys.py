"""The keys under which the parts of a ragged, sparse or variable feature are stored."""


def shape(key: str) -> str:
    return f"{key}/shape"


def flat_values(key: str) -> str:
    return f"{key}/ragged_flat_values"


def row_lengths(key: str, depth: int) -> str:
    return f"{key}/ragged_row_lengths_{depth}"


def sparse_values(key: str) -> str:
    return f"{key}/sparse_values"


def sparse_indices(key: str, axis: int) -> str:
    return f"{key}/sparse_indices_{axis}"
