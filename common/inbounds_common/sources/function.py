"""A source that is the operator's own Python function. It runs off the server's loop, so it cannot stall it."""

import asyncio
import importlib
import importlib.util
import inspect
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib.machinery import PathFinder
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any

from inbounds_common.contract.tools import Json
from inbounds_common.errors import Finding
from inbounds_common.sources.settings import PythonSettings
from inbounds_common.sources.source import MAX_FETCHED, Fetched
from inbounds_common.sources.threads import Threads
from inbounds_common.upstream import SourceError, within

THREADS = 32
IMPORT_SECONDS = 30
_MAY_IGNORE = ("around", "organization_id")  # arguments without which a function's answer is still right
_importing = threading.Lock()


class FunctionSource:
    def __init__(
        self, settings: PythonSettings, folder: Path, subject: str, required: Collection[str]
    ) -> None:
        self.fields: Mapping[str, str] = {}
        self._settings = settings
        self._folder = folder.absolute()
        self._subject = subject
        self._required = required
        self._function: Callable[..., Any] | None = None
        self._threads = Threads(THREADS, THREADS)

    async def fetch(self, workspace: str | None, values: Json) -> Fetched:
        if self._function is None:
            with within(IMPORT_SECONDS):
                self._function = await self._threads.run(workspace or "", self._load)
        arguments = values if workspace is None else {"workspace": workspace, **values}
        function = self._function
        with within(self._settings.timeout_seconds):
            result = await self._threads.run(workspace or "", lambda: self._call(function, arguments))
            if isinstance(result, Fetched):
                return result
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._wait(result), _loop()))

    async def check(self, arguments: Mapping[str, bool]) -> list[Finding]:
        made_up = {name: "0" if required else None for name, required in arguments.items()}
        await self.fetch("0", made_up)
        return [
            Finding(self._subject, "ok", f"{self._settings.function} answers a call with made-up values.")
        ]

    async def aclose(self) -> None:
        self._threads.close()

    def _load(self) -> Callable[..., Any]:
        with self._faults("Check `function`, and that its module can be imported."):
            return load_callable(self._settings.function, self._folder)

    def _call(self, function: Callable[..., Any], arguments: Json) -> Fetched | Awaitable[object]:
        with self._faults():
            result = function(**self._fit_arguments(inspect.signature(function), arguments))
            return result if inspect.isawaitable(result) else self._rows_in(result)

    async def _wait(self, result: Awaitable[object]) -> Fetched:
        with self._faults():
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
            raise SourceError(f"{self._settings.function} cannot be called: {error}.", remedy) from None
        return given

    def _rows_in(self, result: Any) -> Fetched:
        listed = [] if result is None else [result] if hasattr(result, "keys") else result
        found = list(islice(listed, MAX_FETCHED + 1)) if hasattr(listed, "__iter__") else [listed]
        if not all(hasattr(row, "keys") for row in found):
            remedy = "Return a dict, a list of dicts, or None."
            raise SourceError(f"{self._settings.function} returned a {type(result).__name__}.", remedy)
        rows = [{str(name): value for name, value in dict(row).items()} for row in found]
        if "workspace_id" in self._required and not all("workspace_id" in row for row in rows):
            remedy = "Give every row the workspace_id of its owner."
            raise SourceError(f"{self._settings.function} returned a row with no workspace_id.", remedy)
        return Fetched(rows[:MAX_FETCHED], more=len(rows) > MAX_FETCHED)

    @contextmanager
    def _faults(
        self, remedy: str = "Fix it. For an unknown workspace or job, return None."
    ) -> Iterator[None]:
        """Name an exception and its line, but not its text, which may hold a secret or another's data."""
        try:
            yield
        except SourceError:
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if Path(frame.filename).is_relative_to(self._folder)]
            place = (own or frames)[-1]
            where = f"at line {place.lineno} of {Path(place.filename).name}"
            if isinstance(error, ModuleNotFoundError | SyntaxError):
                where = f"({error})"
            raise SourceError(
                f"{self._settings.function} raised {type(error).__name__} {where}.", remedy
            ) from None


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
