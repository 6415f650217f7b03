"""A source that is the operator's own Python function. It runs off the server's loop, so it cannot stall it."""

import asyncio
import importlib
import importlib.util
import inspect
import re
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from importlib.machinery import PathFinder
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, Literal, TextIO

from pydantic import AfterValidator, Field

from inbounds_common.contract.tools import Json
from inbounds_common.errors import Finding
from inbounds_common.sources import MAX_FETCHED, Fetched, Source, SourceSettings, Use
from inbounds_common.sources.threads import Threads
from inbounds_common.upstream import SourceError, within

THREADS = 32
IMPORT_SECONDS = 30
_MAY_IGNORE = ("around", "organization_id")  # arguments without which a function's answer is still right
_importing = threading.Lock()
_in_their_code = ContextVar("in_their_code", default=False)


def _check_function(function: str) -> str:
    if not re.fullmatch(r"[\w-]+(\.\w+)*:\w+", function) or ".py:" in function:
        raise ValueError('write it as "module:name", such as "firm:read_job" for read_job in firm.py')
    return function


Function = Annotated[str, AfterValidator(_check_function)]


class PythonSettings(SourceSettings):
    kind: Literal["python"]
    """Call a function of your own."""
    function: Function
    """`module:name`, in a file beside the config or in an installed package."""
    timeout_seconds: float = Field(default=5, gt=0, le=10)
    """How long to wait for it."""

    def source(self, use: Use) -> Source:
        return FunctionSource(self, use)


class _Stdout:
    """Sends what the operator's code prints to stderr, since stdout is for a command's results."""

    def __init__(self, real: TextIO) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr if _in_their_code.get() else self._real, name)


class FunctionSource(Source):
    def __init__(self, settings: PythonSettings, use: Use) -> None:
        self._name, self._seconds, self._use = settings.function, settings.timeout_seconds, use
        self._loaded: tuple[Callable[..., Any], inspect.Signature] | None = None
        self._threads = Threads(THREADS, THREADS)
        if sys.stdout and not isinstance(sys.stdout, _Stdout):
            sys.stdout = _Stdout(sys.stdout)

    async def fetch(self, workspace: str | None, values: Json) -> Fetched:
        self._loaded = self._loaded or await self._threads.run(workspace or "", self._load, IMPORT_SECONDS)
        call = partial(
            self._call, *self._loaded, values if workspace is None else {"workspace": workspace, **values}
        )
        with within(self._seconds):
            result = await self._threads.run(workspace or "", call, self._seconds)
            if isinstance(result, Fetched):
                return result
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._wait(result), _loop()))

    async def check(self, arguments: Mapping[str, bool]) -> list[Finding]:
        await self.fetch("0", {name: "0" if required else None for name, required in arguments.items()})
        return [Finding(self._use.subject, "ok", f"{self._name} answers a call with made-up values.")]

    async def aclose(self) -> None:
        self._threads.close()

    def _load(self) -> tuple[Callable[..., Any], inspect.Signature]:
        with self._their_code("Check `function`, and that its module can be imported."):
            function = load_callable(self._name, self._use.folder)
            return function, inspect.signature(function)

    def _call(
        self, function: Callable[..., Any], signature: inspect.Signature, arguments: Json
    ) -> Fetched | Awaitable[object]:
        with self._their_code():
            result = function(**self._fit_arguments(signature, arguments))
            return result if inspect.isawaitable(result) else self._rows_in(result)

    async def _wait(self, result: Awaitable[object]) -> Fetched:
        with self._their_code():
            return self._rows_in(await result)

    def _fit_arguments(self, signature: inspect.Signature, arguments: Json) -> Json:
        """Fit the arguments to the function. An absent one takes its default, or else None."""
        taken = signature.parameters
        takes_any = any(one.kind is one.VAR_KEYWORD for one in taken.values())
        given = {
            name: value
            for name, value in arguments.items()
            if (
                value is not None or taken[name].default is inspect.Parameter.empty
                if name in taken
                else takes_any or name not in _MAY_IGNORE
            )
        }
        try:
            signature.bind(**given)
        except TypeError as error:
            remedy = f"Make it take these by name: {', '.join(arguments)}."
            raise SourceError(f"{self._name} cannot be called: {error}.", remedy) from None
        return given

    def _rows_in(self, result: Any) -> Fetched:
        listed = [] if result is None else [result] if hasattr(result, "keys") else result
        found = list(islice(listed, MAX_FETCHED + 1)) if hasattr(listed, "__iter__") else [listed]
        if not all(hasattr(row, "keys") for row in found):
            remedy = "Return a dict, a list of dicts, or None."
            raise SourceError(f"{self._name} returned a {type(result).__name__}.", remedy)
        rows = [{str(name): value for name, value in dict(row).items()} for row in found]
        if "workspace_id" in self._use.required and not all("workspace_id" in row for row in rows):
            remedy = "Give every row the workspace_id of its owner."
            raise SourceError(f"{self._name} returned a row with no workspace_id.", remedy)
        return Fetched(rows[:MAX_FETCHED], more=len(rows) > MAX_FETCHED)

    @contextmanager
    def _their_code(
        self, remedy: str = "Fix it. For an unknown workspace or job, return None."
    ) -> Iterator[None]:
        """Run the operator's code. An exception's line is reported, but not its text, which may hold a secret."""
        before = _in_their_code.set(True)
        try:
            yield
        except SourceError:
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if Path(frame.filename).is_relative_to(self._use.folder)]
            place = (own or frames)[-1]
            where = f"at line {place.lineno} of {Path(place.filename).name}"
            if isinstance(error, ModuleNotFoundError | SyntaxError):
                where = f"({error})"
            raise SourceError(f"{self._name} raised {type(error).__name__} {where}.", remedy) from None
        finally:
            _in_their_code.reset(before)


def load_callable(spec: str, folder: Path) -> Callable[..., Any]:
    """Import the function or class `module:name`. An error from importing its module is passed on."""
    module, _, name = spec.partition(":")
    with _importing:
        found: Callable[..., Any] | None = getattr(_import(module, folder.absolute()), name, None)
    if not callable(found):
        raise SourceError(f"The module {module} has no function or class {name}.", "Check its name.")
    return found


@cache
def _import(module: str, folder: Path) -> ModuleType:
    """Import a module, preferring a file beside the config to an installed module of the same name."""
    top = module.partition(".")[0]
    importlib.invalidate_caches()
    if beside := PathFinder.find_spec(top, [str(folder)]):
        if str(folder) not in sys.path:
            sys.path.append(str(folder))  # so that it can import its neighbours; last, so it hides nothing
        usual = importlib.util.find_spec(top)
        if module == top and beside.loader and usual and usual.origin != beside.origin:
            loaded = importlib.util.module_from_spec(beside)
            beside.loader.exec_module(loaded)
            return loaded
    return importlib.import_module(module)


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """Return the one loop that runs all async functions, so that they can share a client or a pool."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="inbounds-functions", daemon=True).start()
    return loop
