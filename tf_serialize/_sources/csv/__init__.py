"""Reads CSV and TSV files with DuckDB. These modules need duckdb and pyarrow.

DuckDB's own detection is turned off because it guesses without saying so: it takes a line that
starts with # for a comment, skips the lines above a change in width, and picks a date format.
"""


def flag(name: str, value: str) -> str:
    """Spells an option and its value for a message."""
    return f"--csv {name}={value}"


def settle(problem: str, *flags: str) -> ValueError:
    """Returns the error for a problem that any one of `flags` would solve."""
    return ValueError(f"{problem}. Settle it with {' or '.join(flags)} (csv_options in Python)")


def not_utf8(problem: str) -> ValueError:
    flags = settle(problem, flag("encoding", "latin-1"), flag("encoding", "utf-16"))
    return ValueError(f"{flags}, or save it as UTF-8, which Windows-1252 and others need")
