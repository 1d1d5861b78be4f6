"""Where and how work runs: sizes, devices, threads, and control flow in NumPy or XLA."""
