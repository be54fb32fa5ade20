"""The base of every group of settings."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError


class Settings(BaseModel):
    """Immutable and bounded, whether read from a flag, a recipe or a saved model."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def describe(error: ValidationError) -> str:
    """One line naming each refused setting and why."""
    return "; ".join(
        f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}".removeprefix(": ") for fault in error.errors()
    )


def flat(settings: Any, prefix: str = "") -> dict[str, Any]:
    """Nested settings by their dotted names, as flags have them."""
    if not isinstance(settings, dict):
        return {prefix.replace("init_args.", "").rstrip("."): settings}
    return {name: value for key, part in settings.items() for name, value in flat(part, f"{prefix}{key}.").items()}
