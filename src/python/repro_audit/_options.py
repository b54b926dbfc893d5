"""Options, in Python's forms or as they are typed on the command line."""

from collections.abc import Iterable, Mapping


def patterns(given: str | Iterable[str]) -> list[str]:
    return [part for text in ([given] if isinstance(given, str) else given) for part in text.split(",") if part]


def name_pair(given: str | tuple[str, str]) -> tuple[str, str]:
    if isinstance(given, str):
        a, colon, b = given.partition(":")
        return a, b if colon else a
    a, b = given
    return str(a), str(b)


def tolerance_text(given: float | str | Mapping[str, float]) -> str:
    """In a mapping, "*" stands for the other channels."""
    if isinstance(given, Mapping):
        return ",".join(f"{'' if key == '*' else key + '='}{float(limit)}" for key, limit in given.items())
    return given if isinstance(given, str) else str(float(given))
