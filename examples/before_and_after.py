"""Print the losses of `plain_pytorch.py` with and without its marked lines, side by side."""

import re
from itertools import islice
from pathlib import Path

SCRIPT = Path(__file__).with_name("plain_pytorch.py")


def trainers():
    """The script's `train` function before the change, and after it."""
    after = SCRIPT.read_text()
    before = re.sub(r".*# added\n|.*# was: ", "", after)
    namespaces = {"__name__": "before"}, {"__name__": "after"}
    for source, namespace in zip((before, after), namespaces, strict=True):
        exec(source, namespace)
    return [namespace["train"] for namespace in namespaces]


if __name__ == "__main__":
    losses = [list(islice(train(), 20)) for train in trainers()]
    print("step     before      after")
    for step, (before, after) in enumerate(zip(*losses, strict=True)):
        print(f"{step:4} {before:10.6f} {after:10.6f}")
