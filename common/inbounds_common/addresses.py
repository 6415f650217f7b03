"""Tell which addresses stay on this machine, and so may carry a credential without TLS."""

import re


def is_loopback(host: str | None) -> bool:
    """Whether `host` is this machine. It may have a port, as in a Host header."""
    return re.fullmatch(r"::1|(localhost|\[::1\]|127(\.\d+){3})(:\d+)?", host or "") is not None
