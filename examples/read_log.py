"""Prints every entry of a log with h5py alone: `read_log.py LOG`. docs/log-format.md has the layout."""

import sys
from collections.abc import Iterator

import h5py
import numpy as np

CHANNELS = "rng setting batch loss gradient weight buffer optimizer output config metric environment header".split()
DIGEST, VALUE, TEXT, UNHASHED = range(4)


def entries(stream: h5py.Group) -> Iterator[tuple[int, str, str, object]]:
    """The step, channel, name and value of each entry that is compared."""
    text, keys, start = stream["text"][:].tobytes(), stream["keys"][:], 0
    for commit in stream["commits"][:]:
        if commit["kind"] == 0:  # where a copy was cut short
            return
        for index, bits in stream["entries"][start : commit["entries_end"]]:
            key, fields = keys[index], {}
            if key["lead"]:
                continue
            at = int(key["text_offset"])
            for field in ("name", "dtype", "shape", "layout", "text"):
                size = int(key[f"{field}_size"])
                fields[field], at = text[at : at + size].decode(errors="replace"), at + size
            value: object = f"{bits:016x}"
            if key["kind"] in (TEXT, UNHASHED):
                value = fields["text"]
            elif key["kind"] == VALUE and fields["dtype"] in np.sctypeDict:
                value = np.frombuffer(bits.tobytes(), fields["dtype"])[0]
            yield int(commit["step"]), CHANNELS[key["channel"]], fields["name"], value
        start = commit["entries_end"]


if __name__ == "__main__":
    # A log that is being written, or whose writer was killed, opens only in SWMR mode.
    with h5py.File(sys.argv[1], "r", swmr=True) as log:
        for name, stream in log["streams"].items():
            for entry in entries(stream):
                print(name, *entry)
