"""Each op's equivalence cases and peers, shared by the commands, tests and benchmarks."""
