"""Text files, gzipped or not, as lines."""

import gzip
import os
import zlib
from collections.abc import Iterator
from pathlib import Path

from adversharing.errors import InputError

MAX_LINE = 1_000_000  # characters


def format_of(path: Path) -> str:
    """The extension, in lower case and without any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def split_language(argument: str | Path) -> tuple[str | None, Path]:
    """Reads `LANG=PATH` or `PATH`. A file that exists is never taken apart."""
    language, equals, rest = str(argument).partition("=")
    if equals and language and "/" not in language and not os.path.exists(argument):
        return language, Path(rest).expanduser()
    return None, Path(argument).expanduser()


def read_lines(
    path: Path, encoding: str = "utf-8", *, strict: bool = True, limit: int = MAX_LINE
) -> Iterator[str]:
    """Each line, ending in `\\n` however it ended in the file.

    Unless `strict`, a line that cannot be decoded is given too, and is not `is_encodable`.
    """
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        # Undecodable bytes are let through, marked, so that the error can name their line.
        with opener(path, "rt", encoding=encoding, errors="surrogateescape") as file:
            for number, line in enumerate(iter(lambda: file.readline(limit + 1), ""), 1):
                if len(line) > limit:
                    raise InputError(f"{path}, row {number}: over {limit:,} characters long")
                if strict and not line.isascii() and not is_encodable(line):
                    raise InputError(
                        f"{path}, row {number}: not {encoding} text; name the file's encoding with "
                        "--encoding"
                    )
                yield line.removeprefix("\ufeff")
    except (OSError, EOFError, zlib.error, LookupError, UnicodeError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def is_encodable(text: str) -> bool:
    """Whether the text is free of lone surrogates."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
