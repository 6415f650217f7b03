"""Small wrong versions of a module: each changes one thing inside one function."""

import ast
import copy
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_OPERATORS = {
    ast.Eq: [ast.NotEq],
    ast.NotEq: [ast.Eq],
    ast.Lt: [ast.LtE, ast.GtE],
    ast.LtE: [ast.Lt, ast.Gt],
    ast.Gt: [ast.GtE, ast.LtE],
    ast.GtE: [ast.Gt, ast.Lt],
    ast.Is: [ast.IsNot],
    ast.IsNot: [ast.Is],
    ast.In: [ast.NotIn],
    ast.NotIn: [ast.In],
    ast.Add: [ast.Sub],
    ast.Sub: [ast.Add],
}
_OPPOSITES = {"min": "max", "max": "min", "any": "all", "all": "any"}
_SQL_CONDITION = re.compile(r"\w+ (= (\?|'\w+')|is null)")


@dataclass(frozen=True)
class Mutant:
    path: Path
    function: ast.FunctionDef | ast.AsyncFunctionDef
    node: ast.AST
    replacement: ast.AST
    statement: ast.stmt  # the innermost one around the node

    @property
    def name(self) -> str:
        """With no line number, so that it outlasts edits elsewhere."""
        before, after, around = (
            ast.unparse(node).partition("\n")[0][:70]
            for node in (self.node, self.replacement, self.statement)
        )
        where = f" in {around}" if len(before) < 5 else ""
        return f"{self.path.name} {self.function.name}: {before} -> {after}{where}"

    def module(self) -> ast.Module:
        tree = ast.parse(self.path.read_text(encoding="utf-8"))
        wanted, replacement = _place(self.node), self.replacement

        class Swap(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> ast.AST:
                if _place(node) == wanted:
                    return ast.copy_location(copy.deepcopy(replacement), node)
                return self.generic_visit(node)

        return ast.fix_missing_locations(Swap().visit(tree))


def mutants_of(path: Path) -> Iterator[Mutant]:
    tree = ast.parse(path.read_text(encoding="utf-8"))
    members = [member for node in tree.body if isinstance(node, ast.ClassDef) for member in node.body]
    for function in [*tree.body, *members]:
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
            for first in function.body:
                for node, statement in _walk(first, first):
                    yield from (Mutant(path, function, node, wrong, statement) for wrong in _wrong(node))


def _place(node: ast.AST) -> tuple[object, ...]:
    return type(node), *(getattr(node, name, None) for name in node._attributes)


def _walk(node: ast.AST, statement: ast.stmt) -> Iterator[tuple[ast.AST, ast.stmt]]:
    """Leaves out types and the insides of f-strings, which are wording."""
    statement = node if isinstance(node, ast.stmt) else statement
    yield node, statement
    types = [getattr(node, name, None) for name in ("annotation", "returns")]
    if not isinstance(node, ast.JoinedStr):
        for child in ast.iter_child_nodes(node):
            if child not in types:
                yield from _walk(child, statement)


def _with(node: ast.AST, **fields: object) -> ast.AST:
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed


def _wrong(node: ast.AST) -> Iterator[ast.AST]:
    match node:
        case ast.Compare(ops=[op]):
            yield from (_with(node, ops=[other()]) for other in _OPERATORS[type(op)])
        case ast.BinOp(op=op) | ast.AugAssign(op=op) if type(op) in _OPERATORS:
            yield from (_with(node, op=other()) for other in _OPERATORS[type(op)])
        case ast.BoolOp(values=values):
            for place in range(len(values)):
                rest = values[:place] + values[place + 1 :]
                yield _with(node, values=rest) if rest[1:] else rest[0]
        case ast.UnaryOp(op=ast.Not()):
            yield node.operand
        case ast.IfExp():
            yield from (node.body, node.orelse)
        case ast.If(test=test) if not any(isinstance(inner, ast.NamedExpr) for inner in ast.walk(test)):
            yield from (_with(node, test=ast.Constant(value)) for value in (True, False))
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp() if node.generators[-1].ifs:
            yield _with(node, generators=[*node.generators[:-1], _with(node.generators[-1], ifs=[])])
        case ast.Constant(value=bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(value=int(value)) if value < 10:  # the larger ones only cut text short
            yield ast.Constant(value + 1)
        case ast.Constant(value=str(sql)) if " where " in sql:
            for found in _SQL_CONDITION.finditer(sql, sql.index(" where ")):
                yield ast.Constant(f"{sql[: found.start()]}(1 = 1 or {found[0]}){sql[found.end() :]}")
        case ast.Call(func=ast.Name(id="select" | "first"), args=[tx, ast.Constant(value=sql), *values]):
            yield _with(node, args=[tx, ast.Constant(f"1 = 1 or {sql}"), *values])  # the ledger's conditions
        case ast.Name(id=name) if name in _OPPOSITES:
            yield _with(node, id=_OPPOSITES[name])
        case ast.Starred(value=ast.Call()):
            yield _with(node, value=ast.Tuple([], ast.Load()))
        case ast.Expr(value=ast.Call() | ast.Await() | ast.Yield()) | ast.Raise():
            yield ast.Pass()
        case (
            ast.Assign(targets=[ast.Attribute()])
            | ast.Assign(value=ast.Call(func=ast.Attribute(attr="save")))
        ):
            yield ast.Pass()
        case ast.Return(value=value) if value and ast.unparse(value) != "None":
            yield ast.Return(None)
