"""Hashing the installed code that an entry point can reach, without importing it.

The unit of hashing is a top-level function or class, or a module's other statements together.
A `Task` is split further, into its members: a member is reached only if reached code uses an
attribute of that name. Comments, docstrings, layout and line endings do not affect a hash.
"""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from roadeye.core.files import compute_hash

PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
_TASK_INTERFACE = ("roadeye.tasks.base", "Task")
_MODULE_BODY = "<body>"
_ALL_DEFINITIONS = "*"

type _Reference = tuple[str, str]
"""A module's dotted name, and a name in that module."""


@dataclass
class _Module:
    imports: dict[str, _Reference] = field(default_factory=dict)
    definitions: dict[str, list[ast.stmt]] = field(default_factory=dict)
    task_members: dict[str, list[ast.stmt]] = field(default_factory=dict)


@dataclass(frozen=True)
class _Unit:
    hash: str
    references: frozenset[_Reference]
    attributes: frozenset[str]


def hash_code(*entry_points: Callable[..., Any] | str, task: str | None = None) -> str:
    """Return a hash of the roadeye code and templates that `entry_points` can reach.

    An entry point is a top-level function, a class, or a module's dotted name. With `task`, the
    other tasks' code is left out. The version number and `roadeye.tracking`, which records
    results but does not compute them, are always left out.
    """
    task_names = list_task_names()
    included_tasks = {task} if task else task_names
    excluded = ("roadeye.tracking.", *(f"roadeye.tasks.{t}." for t in task_names - included_tasks))
    task_modules = [_TASK_INTERFACE[0], *(f"roadeye.tasks.{t}.task" for t in included_tasks)]
    pending = {
        (entry, _ALL_DEFINITIONS) if isinstance(entry, str) else (entry.__module__, entry.__name__)
        for entry in entry_points
    }
    units: dict[_Reference, _Unit] = {}
    attributes: set[str] = set()
    while pending:
        for module_name, name in pending:
            units[module_name, name] = _analyse_unit(module_name, name)
        attributes.update(*(units[reference].attributes for reference in pending))
        reached = {target for reference in pending for target in units[reference].references}
        if _TASK_INTERFACE in units:
            reached |= {
                (module_name, f".{member}")
                for module_name in task_modules
                for member in attributes & _parse_module(module_name).task_members.keys()
            }
        pending = {
            (module_name, name)
            for module_name, name in reached - units.keys()
            if not f"{module_name}.".startswith(excluded)
        }
    return compute_hash(sorted({unit.hash for unit in units.values()}))


def list_task_names() -> set[str]:
    """Return the names of the packages under `roadeye.tasks`."""
    return {path.parent.name for path in PACKAGE_DIRECTORY.glob("tasks/*/task.py")}


def list_package_files() -> list[Path]:
    """Return every file that `hash_code` may read."""
    return sorted([*PACKAGE_DIRECTORY.rglob("*.py"), *_find_templates().values()])


@cache
def _analyse_unit(module_name: str, name: str) -> _Unit:
    """Analyse a definition, a module body, or a `Task` member (whose `name` starts with ".")."""
    module = _parse_module(module_name)
    references = {(module_name, _MODULE_BODY)}
    if name == _ALL_DEFINITIONS:
        references |= {(module_name, definition) for definition in module.definitions}
    elif name in module.imports:  # A re-export.
        references.add(module.imports[name])
    elif _find_source(f"{module_name}.{name}"):
        references.add((f"{module_name}.{name}", _ALL_DEFINITIONS))

    statements = module.task_members[name[1:]] if name[0] == "." else module.definitions.get(name)
    attributes: set[str] = set()
    templates: dict[str, str] = {}
    for node in ast.walk(ast.Module(statements or [], [])):
        match node:
            case ast.Name(identifier) if identifier in module.imports:
                references.add(module.imports[identifier])
            case ast.Name(identifier) if identifier in module.definitions:
                references.add((module_name, identifier))
            case ast.Import() | ast.ImportFrom():
                references.update(target for _, target in _list_imports(node))
            case ast.Attribute(attr=attribute):
                attributes.add(attribute)
            case ast.Call(args=[ast.Constant(str(text)), *_]) if text in _find_templates():
                templates |= _read_templates(text)

    content = [[ast.unparse(node) for node in statements or []], sorted(references), templates]
    internal = frozenset(target for target in references if _find_source(target[0]))
    return _Unit(compute_hash(content), internal, frozenset(attributes))


@cache
def _parse_module(module_name: str) -> _Module:
    module, source = _Module(), _find_source(module_name)
    if source is None:
        raise ModuleNotFoundError(module_name)
    tree = ast.parse(source.read_bytes(), source)
    _remove_docstrings(tree)
    for node in tree.body:
        match node:
            case ast.If(ast.Name("TYPE_CHECKING")):
                pass
            case ast.Import() | ast.ImportFrom():
                module.imports.update(_list_imports(node))
            case ast.FunctionDef(name) | ast.ClassDef(name):
                if isinstance(node, ast.ClassDef) and _is_task_class(module_name, node):
                    _extract_task_members(node, module)
                module.definitions.setdefault(name, []).append(node)
            case _:
                module.definitions.setdefault(_MODULE_BODY, []).append(node)
    return module


def _is_task_class(module_name: str, node: ast.ClassDef) -> bool:
    base_names = {ast.unparse(base).partition("[")[0] for base in node.bases}
    return (module_name, node.name) == _TASK_INTERFACE or _TASK_INTERFACE[1] in base_names


def _extract_task_members(task_class: ast.ClassDef, module: _Module) -> None:
    for node in list(task_class.body):
        match node:
            case (
                ast.FunctionDef(name) | ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name))
            ):
                module.task_members.setdefault(name, []).append(node)
                task_class.body.remove(node)


def _remove_docstrings(node: ast.AST) -> None:
    """Remove string statements, attribute docstrings included, from `node` and its definitions."""
    if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
        node.body = [
            child
            for child in node.body
            if not (isinstance(child, ast.Expr) and isinstance(child.value, ast.Constant))
        ]
        for child in node.body:
            _remove_docstrings(child)


def _list_imports(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, _Reference]]:
    """Yield each local name that `node` binds, with its target. roadeye's imports are absolute."""
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            yield alias.asname or alias.name, (node.module or "", alias.name)
        else:
            yield alias.asname or alias.name.partition(".")[0], (alias.name, _ALL_DEFINITIONS)


@cache
def _find_source(module_name: str) -> Path | None:
    """Return None for another package's module, and for `roadeye` itself, the version's home."""
    package, *parts = module_name.split(".")
    if package != "roadeye" or not parts:
        return None
    path = PACKAGE_DIRECTORY.joinpath(*parts)
    return next((p for p in (path.with_suffix(".py"), path / "__init__.py") if p.is_file()), None)


@cache
def _find_templates() -> dict[str, Path]:
    return {path.name: path for path in PACKAGE_DIRECTORY.glob("reporting/templates/[!.]*.*")}


def _read_templates(name: str) -> dict[str, str]:
    """Return the text of the template `name`, and of the templates that it names, transitively."""
    texts: dict[str, str] = {}
    pending = {name}
    while pending:
        name = pending.pop()
        texts[name] = _find_templates()[name].read_text("utf-8")
        pending |= {other for other in _find_templates().keys() - texts if other in texts[name]}
    return texts
