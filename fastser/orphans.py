"""A process that fastser starts never outlives its parent, even one that was killed."""

import os
import threading
import time


def end_with_parent(parent: int) -> None:
    """End this process soon after the one whose id is `parent`."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
