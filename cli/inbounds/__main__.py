"""Start the `inbounds` command."""

import atexit
import gc


def start() -> None:
    # Imports make many objects and little garbage. Scanning them, above all at exit, took a third of a short run.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    from inbounds.main import main

    main(prog_name="inbounds")


if __name__ == "__main__":  # a worker process of `serve` imports this module again
    start()
