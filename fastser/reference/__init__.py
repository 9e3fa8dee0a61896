"""The plain PyTorch definition of every op and solver: the oracle of all tests."""
