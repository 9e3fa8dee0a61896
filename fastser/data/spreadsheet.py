"""Find a table of recordings in a text file as spreadsheets save it."""

import csv
import io
import itertools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from fastser.errors import InputError

# Where a table has several of these, the earliest wins.
PATH_COLUMNS = "path filepath audiopath wavpath wav audio audiofile file filename fileid"

_DELIMITERS = ",;\t|"
_TITLE_ROWS = 50


def read_text(file: Path) -> str:
    """Decode UTF-8 or UTF-16, with or without a byte-order mark."""
    content = file.read_bytes()
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise InputError(f"{file}: not UTF-8 text. Save it as 'CSV UTF-8'") from None


def find_header(file: Path, text: str) -> tuple[str, str, int]:
    """Return the delimiter, the text from the header row on, and the number of lines above it."""
    for delimiter in _DELIMITERS:
        for line, values in itertools.islice(records(file, text, delimiter), _TITLE_ROWS):
            if any(plain_name(value) in PATH_COLUMNS.split() for value in values):
                table = io.StringIO(text, newline="")
                above = len(list(itertools.islice(table, line - 1)))
                return delimiter, table.read(), above
    raise InputError(f"{file}: found no header row with a column named path")


def records(
    file: Path, text: str, delimiter: str, above: int = 0
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not blank, with the number of the line on which it starts."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    line = above + 1
    try:
        for values in reader:
            if any(value.strip() for value in values):
                yield line, values
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{file}, line {line}: {error}") from None


def plain_name(name: object) -> str:
    """A column's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", str(name).casefold())


def portable_path(path: str) -> str:
    """Turn Windows' backslashes into slashes, unless a file really bears them."""
    # Unlike `Path.exists`, this does not raise on text that is too long to be a name.
    return path if os.path.exists(path) else path.replace("\\", "/")  # noqa: PTH110
