"""Transplants state from a whole run into its resumed one. Only the runs of `repro explain --resume` import this."""
