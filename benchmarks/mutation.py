"""Whether the tests notice when the code that holds a guarantee is wrong.

python -m benchmarks.mutation              every file below
python -m benchmarks.mutation gate rules   the files whose paths hold one of these words

It works on a temporary copy of the repository. The tests are collected once and traced. Each mutant then
gets a forked process, which runs the tests that reach its line, the quickest first, until one fails.
It exits 1 if a survivor is not explained in mutation_survivors.toml.
"""

import gc
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import tomllib
from collections import Counter
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from types import CodeType, FunctionType

import pytest
from _pytest.runner import runtestprotocol

from benchmarks.mutants import Mutant, mutants_of

ROOT = Path(__file__).parents[1]
PACKAGES = ("cli", "desk", "client_runtime", "common", "server")
FILES = [
    "common/inbounds_common/contract/budget.py",
    *(f"common/inbounds_common/drafts/{name}.py" for name in ("checks", "evidence")),
    *(
        f"server/inbounds_server/core/{name}.py"
        for name in (
            "gate",
            "visibility",
            "locks",
            "callers",
            "keys",
            "grants",
            "operator",
            "authentication",
        )
    ),
    *(
        f"client_runtime/inbounds_client/{name}.py"
        for name in ("state/ledger", "runtime/task", "runtime/attempt")
    ),
]
TESTS = [
    *("tests/common/contract/test_budget.py", "tests/common/drafts"),
    *(
        "tests/server/core",
        "tests/server/transport/test_drafts.py",
        "tests/server/test_tools.py",
        "tests/client/runtime/test_attempt.py",
    ),
    *(f"tests/guarantees/test_{name}.py" for name in ("ledger", "attempts")),
]
HUNG_SECONDS = 30


def forked(work: Callable[[], object]) -> object:
    """What `work` returns, or None if its process died."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            with os.fdopen(writer, "wb") as pipe:
                pickle.dump(work(), pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    return pickle.loads(answer) if answer else None


def fails(test: pytest.Item) -> bool:
    return any(report.failed for report in runtestprotocol(test, log=False))


def trace(tests: list[pytest.Item], paths: list[Path]) -> list[tuple[float, int, set[tuple[str, int]]]]:
    """Each test's seconds, its place, and the lines that it ran."""
    wanted, lines, traced = set(map(str, paths)), set(), []

    def follow(frame, event, argument):
        if frame.f_code.co_filename in wanted:
            lines.add((frame.f_code.co_filename, frame.f_lineno))
            return follow
        return None

    threading.settrace(follow)
    sys.settrace(follow)
    for place, test in enumerate(tests):
        lines.clear()
        began = time.process_time()
        if fails(test):
            print(f"{test.nodeid} fails with no mutant.", file=sys.stderr, flush=True)
            return []
        traced.append((time.process_time() - began, place, set(lines)))
    return sorted(traced)


def survives(mutant: Mutant, functions: list[FunctionType], tests: list[pytest.Item]) -> bool:
    codes = [compile(mutant.module(), mutant.path, "exec")]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    by_name = {code.co_qualname: code for code in codes}
    for function in functions:
        if function.__code__.co_filename == str(mutant.path) and function.__name__ == mutant.function.name:
            function.__code__ = by_name[function.__code__.co_qualname]
    for test in tests:
        signal.alarm(HUNG_SECONDS)
        if fails(test):
            return False
    return True


class Mutating:
    """A pytest plugin that takes the place of its loop."""

    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths
        self.made: Counter[str] = Counter()
        self.survivors: list[Mutant] = []
        self.hung = 0

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if session.testsfailed or not (traced := forked(lambda: trace(session.items, self.paths))):
            pytest.exit("The tests must pass first.", 2)
        functions = [
            found
            for found in gc.get_objects()
            if type(found) is FunctionType and found.__code__.co_filename.startswith(str(ROOT))
        ]
        gc.freeze()
        for path in self.paths:
            for mutant in mutants_of(path):
                span = range(mutant.statement.lineno, mutant.statement.end_lineno + 1)
                lines = {(str(path), line) for line in span}
                tests = [session.items[place] for _, place, ran in traced if lines & ran]
                self.made[path.name] += 1
                survived = forked(partial(survives, mutant, functions, tests))
                self.hung += survived is None
                if survived:
                    self.survivors.append(mutant)
                    print(f"line {mutant.node.lineno} of {mutant.name}", file=sys.stderr, flush=True)
        return True


def mutate(words: list[str]) -> int:
    paths = [ROOT / file for file in FILES if not words or any(word in file for word in words)]
    for path in paths:
        module = import_module(".".join(path.relative_to(ROOT).with_suffix("").parts[1:]))
        assert module.__file__ == str(path), "The copy is not what is imported."
    mutating = Mutating(paths)
    options = [
        "-qq",
        "--tb=no",
        "--assert=plain",
        "--capture=no",
        "--numprocesses=0",
        "-k",
        "not postgres",
        "-p",
        "no:cacheprovider",
    ]
    if status := pytest.main([*options, *TESTS], [mutating]):
        return status
    explained = tomllib.loads((ROOT / "benchmarks/mutation_survivors.toml").read_text(encoding="utf-8"))
    reasons = {name: kind for kind, names in explained.items() for name in names}
    survived = Counter(mutant.path.name for mutant in mutating.survivors)
    for file, made in mutating.made.items():
        print(f"{file:20}{made - survived[file]:5} of {made:3} killed")
    kinds = Counter(reasons.get(mutant.name, "UNEXPLAINED") for mutant in mutating.survivors)
    print(f"{mutating.made.total()} mutants, {survived.total()} survived: {dict(kinds)}")
    print(f"{mutating.hung} of those killed hung or died, and the rest failed a test.")
    for mutant in mutating.survivors:
        if mutant.name not in reasons:
            print(f"UNEXPLAINED {mutant.name}")
    return int("UNEXPLAINED" in kinds)


def in_a_copy(words: list[str]) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch).resolve() / "inbounds"
        shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "node_modules"))
        paths = os.pathsep.join(str(copy / package) for package in PACKAGES)
        environment = {**os.environ, "PYTHONPATH": paths, "TMPDIR": scratch}
        program = f"from benchmarks.mutation import mutate; raise SystemExit(mutate({words!r}))"
        return subprocess.run([sys.executable, "-c", program], cwd=copy, env=environment).returncode


if __name__ == "__main__":
    sys.exit(in_a_copy(sys.argv[1:]))
