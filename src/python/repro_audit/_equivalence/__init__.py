"""Holds a run in lock-step with another. Only the runs of `repro check --equivalent` import this."""
