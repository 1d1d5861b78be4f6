"""Where and how work runs: arrays, devices, threads, the deadline and progress."""
