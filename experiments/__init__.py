"""Scripts that use only the public API: the benchmarks and the course."""
