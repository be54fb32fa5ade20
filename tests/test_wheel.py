"""The built wheel, used away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

from tests.helpers import ROOT, record, write_video

PACKAGES = ("cards", "datamodules", "zoo")
PROGRAM = """
import sys, cli, zoo
assert zoo.__file__.startswith(sys.argv[1]), zoo.__file__
flags = ["--model.variant=gnn_only", "--trainer.max_epochs=1", "--data.source", sys.argv[2], "--out=run"]
assert cli.main(["fit", "--config", "zoo/idg.yaml", *flags]) == cli.main(["predict", "--json", "a.mp4"]) == 0
print(zoo.from_pretrained("motion").predict("a.mp4").score)
"""


def test_a_wheel_holds_all_that_is_needed(few_clips, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__", "records"))
    needed = {path.relative_to(source).as_posix() for path in source.rglob("*.*")}
    for name in ("cli.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert needed - set(wheel.namelist()) == set()
        wheel.extractall(site)

    write_video(tmp_path / "a.mp4")
    command, environment = [sys.executable, "-c", PROGRAM, site, few_clips], os.environ | {"PYTHONPATH": str(site)}
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    *_, compiled, eager = process.stdout.splitlines()
    assert abs(json.loads(compiled)["score"] - float(eager)) < 1e-4
    assert record(tmp_path / "run")["clips"] == 4
