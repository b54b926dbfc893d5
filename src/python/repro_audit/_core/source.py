"""The program's own lines, as logs and reports show them."""

import linecache

from repro_audit import _native


def source_line(path: str, number: int) -> str:
    # Some versions of Python keep the text of `-c` under this name. It is a part of the command, and hidden like that.
    return "" if path == "<string>" else _native.without_secrets(linecache.getline(path, number).strip())
