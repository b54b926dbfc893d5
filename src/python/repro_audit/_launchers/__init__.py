"""Says where a stream begins and ends under `repro record`: in a script, a pool's task, or a Ray trial."""
