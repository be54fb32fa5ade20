"""Hashes of the code that computes a cache entry, so that edited or subclassed code never reads a stale one.

This project's modules are hashed by source, which needs no import. A user's classes are hashed by bytecode, since
they may have no source file, or one that has changed since it was imported.
"""

import hashlib
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

from pydantic import BaseModel

from datamodules.cache import digest

SOURCE_ROOT = Path(__file__).parents[1]
PROJECT_PACKAGES = ("datamodules", "zoo")
LIBRARY_ROOTS = tuple(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib"))
IMPORT_STATEMENT = re.compile(r"^(?:from ([\w.]+) )?import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def hash_source(*module_names: str) -> str:
    """Hash project modules and all that they import from the project at module level, without importing them."""
    hashes: dict[str, str] = {}
    pending = list(module_names)
    while pending:
        name = pending.pop()
        if name not in hashes and _is_project_module(name):
            hashes[name], imported_names = _read_module(name)
            pending += imported_names
    return digest(hashes)


def hash_class(cls: type, components: Iterable[type] = ()) -> str:
    """Hash a class's name and code, including its bases and the globals that its methods use.

    Args:
        components: Other classes that its instances run, such as those of a network's submodules.
    """
    walker = _CodeWalker(cls.__module__.partition(".")[0])
    classes = [cls, *sorted(set(components), key=lambda component: (component.__module__, component.__qualname__))]
    return digest(walker.describe([*classes, *find_patched_methods(cls)]))


def find_patched_methods(cls: type) -> list[FunctionType]:
    """The user's functions that were assigned to `cls`'s project bases at run time, which their source omits."""
    walker = _CodeWalker("__main__")
    return [
        member
        for base in cls.__mro__
        if _is_project_module(base.__module__)
        for member in vars(base).values()
        if isinstance(member, FunctionType) and walker.is_user_module(member.__module__)
    ]


def hash_settings(settings: BaseModel | None) -> str:
    """Hash settings with their classes, at any depth. `model_dump` omits a subclass and the fields that it adds."""
    if settings is None:
        return ""
    walker = _CodeWalker(type(settings).__module__.partition(".")[0])
    fields = {
        name: hash_settings(value) if isinstance(value, BaseModel) else walker.describe(value)
        for name, value in settings
    }
    return digest(hash_class(type(settings)), fields)


@cache
def _read_module(name: str) -> tuple[str, list[str]]:
    """A module's hash, and the dotted names that it imports. Both are empty if `name` is not a module."""
    base = SOURCE_ROOT.joinpath(*name.split("."))
    # Case-insensitive file systems would take the class in `from package import Name` for the module `name`.
    paths = (base.with_suffix(".py"), base / "__init__.py") if name.islower() else ()
    source = next((path.read_text(encoding="utf-8") for path in paths if path.is_file()), None)
    if source is None:
        return "", []
    imported_names = []
    for package, members in IMPORT_STATEMENT.findall(source):
        imported_names += [package, *(f"{package}.{member}".lstrip(".") for member in re.findall(r"\w[\w.]*", members))]
    return hashlib.sha256(source.encode()).hexdigest(), imported_names


def _is_project_module(name: str | None) -> bool:
    return (name or "").partition(".")[0] in PROJECT_PACKAGES


class _CodeWalker:
    """Describes values as JSON that is the same in every process.

    Args:
        user_package: Counts as the user's code even if it is installed among the libraries.
    """

    def __init__(self, user_package: str) -> None:
        self._user_package = user_package
        self._visited: dict[int, object] = {}  # holds each value, so that its id is not reused

    def is_user_module(self, name: str | None) -> bool:
        package = (name or "").partition(".")[0]
        if package in PROJECT_PACKAGES or package in sys.stdlib_module_names:
            return False
        path = getattr(sys.modules.get(name or ""), "__file__", None) or ""
        return package in (self._user_package, "__main__") or not path.startswith(LIBRARY_ROOTS)

    def describe(self, value: object) -> object:
        if value is None or isinstance(value, bool | int | float | complex | str | bytes | range | slice | Path):
            return repr(value)
        if isinstance(value, BaseModel):
            return [self.describe(type(value)), self.describe(dict(value))]
        if isinstance(value, set | frozenset):
            return sorted(repr(self.describe(item)) for item in value)
        if id(value) in self._visited:
            return getattr(value, "__qualname__", None) if isinstance(value, type | FunctionType) else None
        if isinstance(value, type | FunctionType):
            self._visited[id(value)] = value
            return [value.__module__, value.__qualname__, self._describe_definition(value)]
        if isinstance(value, tuple | list | dict):
            self._visited[id(value)] = value
            items = [self.describe(item) for item in (value.items() if isinstance(value, dict) else value)]
            del self._visited[id(value)]
            return items
        if isinstance(value, property):
            return self.describe(value.fget)
        if isinstance(value, partial):
            return self.describe([value.func, value.args, value.keywords])
        if isinstance(value, ModuleType):
            return hash_source(value.__name__) if _is_project_module(value.__name__) else value.__name__
        if isinstance(value, staticmethod | classmethod) or "__wrapped__" in getattr(value, "__dict__", ()):
            return self.describe(value.__wrapped__)  # type: ignore[attr-defined]
        if self.is_user_module(type(value).__module__):
            self._visited[id(value)] = value
            return self.describe([type(value), getattr(value, "__dict__", None)])
        text = repr(value.tolist() if hasattr(value, "tolist") else value)  # an array's or a tensor's repr is abridged
        return re.sub(r"0x[0-9a-fA-F]+", "", text)

    def _describe_definition(self, value: type | FunctionType) -> object:
        if _is_project_module(value.__module__):
            return hash_source(value.__module__)
        if not self.is_user_module(value.__module__):
            return str(getattr(sys.modules.get(value.__module__.partition(".")[0]), "__version__", ""))
        if isinstance(value, type):
            # Python, abc and pydantic keep their bookkeeping in attributes with these prefixes.
            members = {
                name: member
                for name, member in vars(value).items()
                if not name.startswith(("__", "_abc_"))
                or (isinstance(member, FunctionType) and not name.startswith("__annotate"))
            }
            return self.describe([value.__bases__, members])
        return self._describe_function(value)

    def _describe_function(self, function: FunctionType) -> object:
        codes = list(_iter_code(function.__code__))
        names = sorted({name for code in codes for name in code.co_names})
        referenced = {name: function.__globals__[name] for name in names if name in function.__globals__}
        for module in [value for value in referenced.values() if isinstance(value, ModuleType)]:
            if self.is_user_module(module.__name__):
                referenced |= {f"{module.__name__}.{n}": vars(module)[n] for n in names if n in vars(module)}
        closure = []
        for cell in function.__closure__ or ():
            try:
                closure.append(cell.cell_contents)
            except ValueError:  # not assigned yet
                continue
        bytecode = [
            [code.co_code, code.co_names, [const for const in code.co_consts if not isinstance(const, CodeType)]]
            for code in codes
        ]
        return self.describe([bytecode, function.__defaults__, function.__kwdefaults__, closure, referenced])


def _iter_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for const in code.co_consts:
        if isinstance(const, CodeType):
            yield from _iter_code(const)
