"""Start the `inbounds` command."""

import atexit
import gc
import threading

_STARTING_SECONDS = 2


def start() -> None:
    put_off_collecting()
    from inbounds.main import main

    main(prog_name="inbounds")


def put_off_collecting() -> None:
    """Keep the garbage collector away from what imports make, since scanning it took a third of a short run."""

    def collect_from_now_on() -> None:
        gc.freeze()
        gc.set_threshold(50_000)  # at the default, a server's calls in flight are scanned again and again
        gc.enable()

    gc.disable()
    atexit.register(gc.freeze)
    timer = threading.Timer(_STARTING_SECONDS, collect_from_now_on)
    timer.daemon = True
    timer.start()


if __name__ == "__main__":  # a worker process of `serve` imports this module again
    start()
