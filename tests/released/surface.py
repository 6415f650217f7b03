"""What a program can rely on, one fact to a line: `python -m tests.released.surface > surface-N.txt`.

Save it once for each release. Never write a saved one again: it is what shows that nothing was taken away.
"""

import inspect
import tempfile
from pathlib import Path

import anyio
import click
from starlette.routing import Mount

import inbounds.api
from inbounds.config import Config
from inbounds.main import main
from inbounds_common.contract.grants import GrantInfo, GrantRequest, OperatorInfo
from inbounds_desk.web.app import ROUTES
from inbounds_server.service import open_service
from inbounds_server.transport.http import build_app
from inbounds_server.transport.identity import authenticator_for
from tests.support.firm import make_firm, mcp_client


def commands(command, context):
    path = context.command_path
    yield f"command {path}"
    for position, argument in enumerate(p for p in command.params if isinstance(p, click.Argument)):
        yield f"command {path} argument {position}"
        yield from _parameter(f"command {path} argument {position}", argument)
    for option in (p for p in command.params if isinstance(p, click.Option)):
        for flag in (*option.opts, *option.secondary_opts):
            yield f"command {path} {flag} {'switch' if option.is_flag else 'value'}"
            yield from _parameter(f"command {path} {flag}", option)
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        inner = command.get_command(context, name)
        yield from commands(inner, click.Context(inner, context, name))


def _parameter(name, parameter):
    if not parameter.required:
        yield f"{name} optional"
    if parameter.multiple or parameter.nargs == -1:
        yield f"{name} many"
    yield from (f"{name} = {choice}" for choice in getattr(parameter.type, "choices", ()))


def fields(path, schema, root=None, *, given=True):
    """A JSON schema's facts. What a program gives may stay optional; what it gets must stay present."""
    root = root or schema
    if "$ref" in schema:
        schema = root["$defs"][schema["$ref"].rpartition("/")[2]]
    for choice in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        yield from fields(path, choice, root, given=given)
    if "type" in schema:
        yield f"{path}: {schema['type']}"
    yield from (
        f"{path} = {value}" for value in schema.get("enum", [schema["const"]] if "const" in schema else [])
    )
    properties = schema.get("properties", {})
    if isinstance(kind := properties.get("kind", {}).get("const"), str):
        path += f"({kind})"
    for name, inner in properties.items():
        if given != (name in schema.get("required", ())):
            yield f"{path}.{name} {'optional' if given else 'present'}"
        yield f"{path}.{name}"
        yield from fields(f"{path}.{name}", inner, root, given=given)
    for key, mark in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(schema.get(key), dict):
            yield from fields(path + mark, schema[key], root, given=given)


def routes(owner, listed, prefix=""):
    for route in listed:
        if isinstance(route, Mount):
            yield from routes(owner, route.routes, prefix + route.path)
        else:
            yield from (f"route {owner} {method} {prefix}{route.path}" for method in route.methods or ["ANY"])


def python_api():
    api = inbounds.api
    yield from (f"python {name}" for name in api.__all__)
    made_by_callers = (api.Attachment, api.Ticket, api.Call, api.Turn, api.Fault, api.ScriptedModel)
    for thing in (
        *made_by_callers,
        api.open_runtime,
        api.call,
        api.Runtime.run,
        api.Runtime.resume,
        api.Runtime.packet,
    ):
        for position, parameter in enumerate(inspect.signature(thing).parameters.values()):
            name = f"python {thing.__qualname__}({parameter.name})"
            yield name
            if parameter.kind is not parameter.KEYWORD_ONLY:
                yield f"{name} at {position}"
            if parameter.default is not parameter.empty:
                yield f"{name} optional"
    yield from (f"python Context.{name}" for name in api.Context.__annotations__)


async def served(firm):
    found = []
    async with open_service(firm.config) as service:
        found += routes("server", build_app(service, authenticator_for(service)).routes)
    firm.key("operator", "*", name="dana")
    with firm.serving() as server:
        for kind, (_, token) in (
            ("workspace", firm.key("workspace", "acme")),
            ("seat", firm.key("seat", name="dana")),
        ):
            async with mcp_client(server.url, token) as client:
                for tool in (await client.list_tools()).tools:
                    found += fields(f"tool {kind} {tool.name} input", tool.input_schema)
                    found += fields(f"tool {kind} {tool.name} output", tool.output_schema, given=False)
                for prompt in (await client.list_prompts()).prompts:
                    found.append(f"prompt {kind} {prompt.name}")
                    found += (f"prompt {kind} {prompt.name} {a.name}" for a in prompt.arguments or ())
    return found


def surface():
    with tempfile.TemporaryDirectory() as folder:
        from_server = anyio.run(served, make_firm(Path(folder)))
    return {
        *commands(main, click.Context(main, info_name="inbounds")),
        *fields("config", Config.model_json_schema()),
        *routes("desk", ROUTES),
        *from_server,
        *fields("packet", inbounds.api.Packet.model_json_schema(mode="serialization"), given=False),
        *fields("grant request", GrantRequest.model_json_schema()),
        *fields("grant", GrantInfo.model_json_schema(), given=False),
        *fields("operator", OperatorInfo.model_json_schema(), given=False),
        *python_api(),
    }


if __name__ == "__main__":
    print("\n".join(sorted(surface())))
