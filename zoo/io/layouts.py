"""The kinds of output directory, and how to recognize their files in a directory that has no inventory."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from zoo.io.output_directory import MARKER


@dataclass(frozen=True)
class Layout:
    """A kind of output directory.

    Earlier versions recorded only top-level names, in `MARKER`. The `legacy_*` fields describe what those versions
    wrote, so a command that writes a new file needs no change here.

    Attributes:
        name: Part of the names of the inventory and the staging directories, so that commands can share a directory.
        legacy_names: The contents of `MARKER`.
        legacy_pattern: Matches the relative path of each file.
        legacy_run_glob: Matches nested directories of the `RUN` layout.
    """

    name: str
    legacy_names: str
    legacy_pattern: str
    legacy_run_glob: str | None = None

    def has_marker(self, directory: Path) -> bool:
        marker = directory / MARKER
        return marker.is_file() and marker.read_bytes().split() == self.legacy_names.encode().split()

    def match_files(self, directory: Path) -> set[str]:
        """The relative paths in `directory` that `legacy_pattern` matches, whoever wrote them."""
        names = set()
        for top in (directory / name for name in self.legacy_names.split()):
            names |= {top.name} if top.is_file() else {f"{top.name}/{name}" for name in list_files(top)}
        return {name for name in names if re.fullmatch(self.legacy_pattern, name)}

    def match_runs(self, directory: Path) -> set[str]:
        paths = directory.glob(self.legacy_run_glob) if self.legacy_run_glob else ()
        return {
            path.relative_to(directory).as_posix()
            for path in paths
            if re.fullmatch(r"(fold\d+-)?seed\d+", path.name) and RUN.has_marker(path)
        }


def list_files(directory: Path) -> set[str]:
    """The relative POSIX paths of all files under `directory`."""
    return {
        Path(parent, name).relative_to(directory).as_posix()
        for parent, _, names in os.walk(directory)
        for name in names
    }


_MODEL = (
    r"(config\.json|model\.safetensors|metrics\.json|README\.md"
    r"|plots/(roc-curve|precision-and-recall|calibration|loss|validation-accuracy)\.png)"
)
_RESULTS = r"metrics\.json|predictions\.csv|report\.html"

RUN = Layout(
    "run",
    "config.yaml checkpoints logs model metrics.json predictions.csv split.csv seen.json inherited.json left_out.csv "
    "report.html",
    rf"{_RESULTS}|config\.yaml|(split|left_out)\.csv|(seen|inherited)\.json|model/{_MODEL}"
    r"|checkpoints/(best|last)\.ckpt|logs/version_\d+/(metrics\.csv|hparams\.yaml)",
)
CROSSVAL = Layout(
    "crossval", "runs predictions.csv metrics.json summary.csv report.html", rf"{_RESULTS}|summary\.csv", "runs/*"
)
ABLATE = Layout(
    "ablate",
    "variants metrics.json summary.csv report.html",
    r"metrics\.json|summary\.csv|report\.html|variants/[^/]+/(metrics\.json|predictions\.csv)",
    "variants/*/runs/*",
)
EVALUATE = Layout(
    "evaluate",
    "metrics.json predictions.csv summary.csv left_out.csv report.html",
    rf"{_RESULTS}|(summary|left_out)\.csv",
)
EXPLAIN = Layout(
    "explain",
    "explanation.json pictures report.html",
    r"explanation\.json|report\.html|pictures/(windows|frames|skeletons|angles|places|looks|graph|people|crop)\.png",
)
EXPORT = Layout("export", "model.onnx preprocessing.md", r"model\.onnx|preprocessing\.md")
PUSH = Layout("push", "upload", rf"upload/[^/]+/{_MODEL}")
ADAPT_DETECTOR = Layout(
    "adapt-detector",
    "best.pt metrics.json trials",
    r"best\.pt|metrics\.json|trials/(start\.pt|\d+/(args\.yaml|results\.csv|weights/(best|last)\.pt))",
)
AUDIT = Layout("audit", "audit.json", r"audit\.json")
CALIBRATE = Layout("calibrate", "calibration.json", r"calibration\.json")
