"""One file per op: input checks, the choice of back end and autograd."""
