"""Options, in Python's forms or as they are typed on the command line."""

from collections.abc import Iterable, Mapping

from repro_audit._native import Error


def patterns(given: str | Iterable[str]) -> list[str]:
    return [part for text in ([given] if isinstance(given, str) else given) for part in text.split(",") if part]


def stream_pair(given: str | tuple[str, str]) -> tuple[str, str]:
    if isinstance(given, str):
        a, colon, b = given.partition(":")
        return a, b if colon else a
    a, b = given
    return str(a), str(b)


def tolerances(given: float | str | Mapping[str, float]) -> dict[str, float]:
    """By channel, with "*" for the rest."""
    if isinstance(given, Mapping):
        return {channel: float(limit) for channel, limit in given.items()}
    if not isinstance(given, str):
        return {"*": float(given)}
    parts = (part.rpartition("=") for part in given.split(","))
    try:
        return {channel or "*": float(limit) for channel, _, limit in parts}
    except ValueError:
        raise Error(f'"{given}" is no tolerance. Give a relative distance, as in 1e-4 or "1e-4,weight=1e-2".') from None
