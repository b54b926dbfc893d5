"""The recording of this process, and plain values. Nothing here imports torch."""
