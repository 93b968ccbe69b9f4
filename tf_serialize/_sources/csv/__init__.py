"""CSV and TSV, read by DuckDB. Importing these modules needs duckdb and pyarrow.

DuckDB's own detection is off. It takes a line that starts with # for a comment, skips the lines
above a change in width, and guesses between day and month, all in silence.
"""


def flag(name: str, value: str) -> str:
    """How a message tells the user to set an option."""
    return f"--csv {name}={value}"


def settle(problem: str, *flags: str) -> ValueError:
    return ValueError(f"{problem}. Settle it with {' or '.join(flags)} (csv_options in Python)")


def not_utf8(problem: str) -> ValueError:
    flags = settle(problem, flag("encoding", "latin-1"), flag("encoding", "utf-16"))
    return ValueError(f"{flags}, or save it as UTF-8, which Windows-1252 and others need")
