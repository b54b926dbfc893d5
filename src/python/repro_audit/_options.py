"""Options, in Python's forms or as they are typed on the command line."""

from collections.abc import Iterable, Mapping


def texts(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def name_pair(given: str | tuple[str, str]) -> tuple[str, str]:
    if isinstance(given, str):
        a, colon, b = given.partition(":")
        return a.strip(), (b if colon else a).strip()
    a, b = given
    return str(a), str(b)


def tolerance_text(given: float | str | Mapping[str, float]) -> str:
    """In a mapping, "*" stands for the other channels."""
    if isinstance(given, Mapping):
        return ",".join(f"{'' if key == '*' else key + '='}{float(limit)}" for key, limit in given.items())
    return given if isinstance(given, str) else str(float(given))
