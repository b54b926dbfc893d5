"""Spares a short program the third of its time that Python spends looking for garbage among torch's imports."""

import atexit
import gc

gc.set_threshold(200_000)
atexit.register(gc.freeze)
