"""Finding recipes, and ordering a command line so that flags always win over them."""

import argparse
import json
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from datamodules.errors import UsageError
from datamodules.files import reachable, typed_path

LEGACY_GROUPS_FLAG = "--data.infer_groups=false"


def packaged_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}


class _NoRepeats(yaml.SafeLoader):
    """PyYAML would keep the last of two `data:` sections, and drop the first without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = [key for key, _ in node.value]
        for place, key in enumerate(keys):
            if any(key.value == earlier.value for earlier in keys[:place]):
                raise yaml.MarkedYAMLError(None, None, f"`{key.value}` is there twice", key.start_mark)
        return super().construct_mapping(node, deep)


@dataclass(frozen=True)
class Recipe:
    path: Path
    demo: dict[str, Any]  # flags for when the source is `demo`
    model_class: str | None  # its `class_path`

    @classmethod
    def find(cls, name: str) -> Recipe:
        """A file, or a packaged recipe: `zoo/idg.yaml`, `idg.yaml` or `idg`."""
        packaged = packaged_recipes()
        path = typed_path(name)
        if not path.is_file():
            stem = name.removeprefix("zoo/").removesuffix(".yaml")
            if stem not in packaged:
                reachable(path)
                names = ", ".join(f"zoo/{stem}.yaml" for stem in packaged)
                raise UsageError(f"--config {name}: no such file. Give a YAML file, or one of {names}.")
            path = packaged[stem]
        try:
            content = yaml.load(path.read_text(encoding="utf-8-sig"), _NoRepeats)
        except (UnicodeDecodeError, yaml.YAMLError) as error:
            cause = " ".join(str(error).replace(' "<unicode string>",', "").split())
            raise UsageError(f"{path} is not UTF-8 YAML; mend it. {cause}") from error
        if not isinstance(content, dict) or not isinstance(content.get("demo") or {}, dict):
            raise UsageError(f"{path} is not a recipe. Start from a copy of zoo/idg.yaml.")
        model = content.get("model")
        return cls(path, content.get("demo") or {}, model.get("class_path") if isinstance(model, dict) else None)

    @property
    def is_packaged(self) -> bool:
        return any(self.path.read_bytes() == path.read_bytes() for path in packaged_recipes().values())

    def arguments(self, on_demo: bool) -> list[str]:
        return [f"--config={self.path}", *as_flags(self.demo if on_demo else {})]


def as_flags(settings: dict[str, Any]) -> list[str]:
    """`--name=value` arguments that the parser reads back as `settings`."""
    return [f"--{name}={_format_value(value)}" for name, value in settings.items()]


def _format_value(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=str)


def split_arguments(arguments: list[str]) -> tuple[list[Recipe], Path | None, str | None, list[str]]:
    """The recipes, the checkpoint, the model to start from, and the other flags, with every source in one."""
    parser = argparse.ArgumentParser(prog="violence-zoo", add_help=False, allow_abbrev=False)
    parser.add_argument("-c", "--config", action="append", default=[])
    parser.add_argument("--data.source", dest="sources", action="append", default=[])
    parser.add_argument("--ckpt_path", type=Path)
    parser.add_argument("--from", dest="parent")
    parser.add_argument("--model.help", dest="help_class", nargs="?", const="")
    known, flags = parser.parse_known_args(arguments)
    recipes = [Recipe.find(name) for name in known.config]
    if known.help_class is not None:
        return [], None, None, [f"--model.help={_get_help_class(known.help_class, recipes)}"]
    for flag, next_argument in pairwise([*flags, ""]):
        option, _, value = flag.partition("=")
        name = value or next_argument
        if option == "--model" and _is_full_recipe(name):
            raise UsageError(f"--model {name}: that is a recipe. Use --config {name}, or --from for a saved model.")
    if sources := split_sources(known.sources):
        flags.insert(0, f"--data.source={json.dumps(sources, ensure_ascii=False)}")
    elif recipes and predates_inferred_groups(recipes[-1].path):
        flags.insert(0, LEGACY_GROUPS_FLAG)
    return recipes, known.ckpt_path, known.parent, flags


def _get_help_class(name: str, recipes: list[Recipe]) -> str:
    """The class path for `--model.help NAME`, where `name` is a class path, a recipe, or empty for `recipes`."""
    if name and not _is_full_recipe(name):
        return name
    for recipe in [Recipe.find(name)] if name else reversed(recipes):
        if recipe.model_class:
            return recipe.model_class
    raise UsageError(f"--model.help: name a class path, or one of {', '.join(packaged_recipes())}.")


def _is_full_recipe(name: str) -> bool:
    """False for a YAML file that holds only a model's `class_path` and `init_args`, which --model accepts."""
    try:
        return bool(name and Recipe.find(name).model_class)
    except UsageError, OSError:
        return False


def predates_inferred_groups(config_path: Path) -> bool:
    """Whether it is the config.yaml of a run whose split needs `LEGACY_GROUPS_FLAG` to be repeated."""
    config = yaml.safe_load(config_path.read_text(encoding="utf-8-sig"))
    data = config.get("data") if isinstance(config, dict) and "overwrite" in config else None
    return isinstance(data, dict) and "skip_unreadable" in data and "infer_groups" not in data


def split_sources(values: list[str]) -> list[str]:
    """Each is a source, or a list such as `[a,b]`."""
    return [source for value in values for source in _sources(value)]


def _sources(value: str) -> list[str]:
    if value.startswith("[") and value.endswith("]") and not Path(value).exists():
        return [source.strip().strip("'\"") for source in value[1:-1].split(",")]
    return [value]
