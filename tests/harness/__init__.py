"""What the tests and the benchmarks drive ovmem with. Each module opens with an example."""
