"""One module per op, with its `CASES` and `CONTESTS`."""
