"""Connect to the server in `[server]`, or start one on loopback for this command alone."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

from inbounds.config import Config
from inbounds.options import local_user
from inbounds_client.tools.operator_api import OperatorApi
from inbounds_common.errors import InboundsError
from inbounds_common.settings import secret


@asynccontextmanager
async def reach_server(config: Config) -> AsyncIterator[OperatorApi]:
    key = secret("INBOUNDS_OPERATOR_KEY")
    with ExitStack() as stack:
        if config.server is None:
            from inbounds_server.transport.serve import local_server

            local = stack.enter_context(local_server(config, local_user()))
            url, key = local.url, key or local.operator_key
        elif key:
            url = config.server.url
        else:
            raise InboundsError("A remote server needs an operator key in INBOUNDS_OPERATOR_KEY.")
        async with OperatorApi(url, key) as operator:
            yield operator
