"""Lightning's argument parser, with one-line errors and readable types in its help."""

import re
import traceback
from argparse import Action
from collections.abc import Iterator
from contextlib import contextmanager
from types import NoneType
from typing import Annotated, Any, Literal, NoReturn, Union, get_args, get_origin

from jsonargparse import DefaultHelpFormatter
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.cli import LightningArgumentParser
from pydantic import ValidationError

from datamodules.errors import UsageError
from datamodules.settings import describe

# The lines of jsonargparse's and pydantic's messages that speak of Python's types, not of the mistake.
SCAFFOLDING = re.compile(
    r"Parser key|Does not validate|Subtypes:|Errors:|Problem with given class_path|Expected a <class 'NoneType'>"
    r"|Given value|\d+ validation error|For further information"
)


# By the attribute name in pydantic's constraint objects.
CONSTRAINT_LABELS = {
    "gt": ">",
    "ge": ">=",
    "lt": "<",
    "le": "<=",
    "multiple_of": "multiple of",
    "min_length": "length >=",
    "max_length": "length <=",
}


def format_type(annotation: Any) -> str:
    """As in `int >= 1 and <= 1024`."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        constraints = [constraint for item in arguments[1:] for constraint in getattr(item, "metadata", [item])]
        bounds = [
            f"{label} {getattr(constraint, name)}"
            for constraint in constraints
            for name, label in CONSTRAINT_LABELS.items()
            if hasattr(constraint, name)
        ]
        return f"{format_type(arguments[0])} {' and '.join(bounds)}".rstrip()
    if origin is Union:
        return " | ".join(map(format_type, arguments))
    if origin is Literal:
        return " | ".join(map(str, arguments))
    if origin and arguments:
        return f"{origin.__name__}[{', '.join(map(format_type, arguments))}]"
    if annotation is NoneType:
        return "null"
    return "..." if annotation is ... else getattr(annotation, "__name__", str(annotation))


class HelpFormatter(DefaultHelpFormatter):
    def _get_type_str(self, action: Action) -> str | None:
        text = super()._get_type_str(action)
        annotation = getattr(action, "_typehint", None)
        return format_type(annotation) if text and annotation and "Annotated[" in text else text


@contextmanager
def convert_setting_errors() -> Iterator[None]:
    """Convert validation errors of pydantic, jsonargparse and Lightning to `UsageError`.

    Any other exception, such as one from a model's constructor, propagates without jsonargparse's wrapper.
    """
    try:
        yield
    except (MisconfigurationException, TypeError, ValueError) as error:
        cause: BaseException = error
        while cause.__cause__ and _get_raising_package(cause) == "jsonargparse":
            cause = cause.__cause__
        if isinstance(cause, ValidationError):
            raise UsageError(f"A setting is wrong. {describe(cause)}") from cause
        if _get_raising_package(cause) in ("jsonargparse", "lightning"):
            raise UsageError(f"A setting is wrong. {' '.join(str(cause).split())}") from cause
        raise cause from cause.__cause__


def _get_raising_package(error: BaseException) -> str:
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    return modules[-1].partition(".")[0] if modules else ""


class Parser(LightningArgumentParser):
    def __init__(self, *args: Any, prog: str = "violence-zoo", **kwargs: Any) -> None:
        super().__init__(*args, prog=prog, formatter_class=HelpFormatter, **kwargs)

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        flag = ".".join(re.findall(r'Parser key "(.+?)"', message))
        lines = (
            re.sub(r" \[type=.*|Value error, |typing\.Literal|<class |(?<=')>", "", line).strip(" -")
            for line in message.splitlines()
            if not SCAFFOLDING.search(line)
        )
        cause = "; ".join(filter(None, lines)).rstrip(".")
        raise UsageError(f"--{flag}: {cause}" if flag else cause) from ex
