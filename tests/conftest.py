import faulthandler
import logging
import os
import socket
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from _pytest.faulthandler import fault_handler_stderr_fd_key
from huggingface_hub import close_session
from hypothesis import settings

from datamodules.finder import _shared_yolo
from tests.helpers import cli, small_demo
from tests.hub import TOKEN, Hub

if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):  # before PyTorch is imported, which takes every core
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, os.cpu_count() // int(workers))))

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VIOLENCE_ZOO_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    _shared_yolo.cache_clear()  # a detector that an earlier test loaded would put nothing in it
    monkeypatch.setenv("VIOLENCE_ZOO_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session", autouse=True)
def loopback_only():
    """A test that tries another host fails before any packet is sent."""
    resolve = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        if host not in ("127.0.0.1", "localhost"):
            pytest.fail(f"a test tried to reach {host}")
        return resolve(host, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", guarded)
        yield


@pytest.fixture(autouse=True)
def _crashes_are_told(pytestconfig):
    """Lightning's teardown undoes pytest's handlers, and a crash in native code would then leave no trace."""
    faulthandler.disable()
    faulthandler.enable(pytestconfig.stash[fault_handler_stderr_fd_key])


@pytest.fixture(autouse=True)
def _info_logs(caplog):
    for package in ("datamodules", "zoo"):
        caplog.set_level(logging.INFO, package)


@pytest.fixture(scope="session")
def assets():
    """The folder of real footage and weights that docs/development.md describes."""
    if not (folder := os.environ.get("VIOLENCE_ZOO_TEST_ASSETS")):
        pytest.skip("VIOLENCE_ZOO_TEST_ASSETS does not point at real footage")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def real_detector(assets):
    return str(assets / "weights" / "yolo11n-pose.pt")


@pytest.fixture(scope="session")
def blind_detector(tmp_path_factory):
    """A real YOLO11 checkpoint with untrained weights: it runs, and sees nobody."""
    import torch

    from datamodules.people.ultralytics_scope import contained_ultralytics

    path = tmp_path_factory.mktemp("weights") / "blind.pt"
    with contained_ultralytics():
        from ultralytics.nn.tasks import PoseModel

        torch.save({"model": PoseModel("yolo11n-pose.yaml", nc=1, verbose=False)}, path)
    return str(path)


@pytest.fixture(scope="session")
def few_clips(tmp_path_factory, private_cache):
    """A manifest of twenty demo clips, which the commands take for real data."""
    return small_demo(tmp_path_factory.mktemp("few"))


@pytest.fixture(scope="session")
def demo_run(tmp_path_factory, private_cache):
    """The graph branch, trained on the whole demo set."""
    out = tmp_path_factory.mktemp("runs") / "demo"
    assert cli("fit", "--config", "zoo/idg.yaml", "--model.variant", "gnn_only", "--out", out) == 0
    return out


@pytest.fixture(scope="session")
def ablation(tmp_path_factory, few_clips):
    """Two learning rates, under the random split."""
    out = tmp_path_factory.mktemp("runs") / "ablation"
    flags = ["--model.variant", "gnn_only", "--trainer.max_epochs", 2, "--data.split", "random", "--out", out]
    assert (
        cli("ablate", "--config", "zoo/idg.yaml", "--data.source", few_clips, "--vary", "model.lr=0.01,0.001", *flags)
        == 0
    )
    return out


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The real client, logged in to an empty stand-in, with an empty cache and no wait between its retries."""
    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        settings = {
            "ENDPOINT": server.address,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub-cache"),
            "HF_TOKEN_PATH": str(tmp_path / "no-token"),
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_OFFLINE": False,
        }
        for name, value in settings.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        for module in ("file_download", "utils._http"):
            monkeypatch.setattr(f"huggingface_hub.{module}.time", SimpleNamespace(**vars(time) | {"sleep": id}))
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        close_session()  # the client reads proxy variables when it creates a session
        yield server
        server.shutdown()


@pytest.fixture
def stub_predictor(monkeypatch):
    """Scans use a model whose score rises with the time for which `streams.draw_scene` shows its square."""
    from datamodules.finder import Finder
    from datamodules.preprocessing import Preprocessing
    from datamodules.views.frames import Frames
    from datamodules.windows import Sampling
    from zoo.inference.predictor import Predictor

    views = Preprocessing(sampling=Sampling(rate=10), frames=Frames(frames=20, size=32))
    model = SimpleNamespace(delay=0.0, windows=0, inputs=[])

    def score(sample):
        time.sleep(model.delay)
        model.windows += 1
        model.inputs.append(sample["frames"]["pixels"])
        return (sample["frames"]["pixels"].max((1, 2, 3)) > 220).mean(keepdims=True) * 0.9

    predictor = Predictor(views, score, 0.5, Finder(views))
    monkeypatch.setattr("zoo.inference.compiled.compiled_predictor", lambda *_: predictor)
    monkeypatch.setattr("zoo.inference.compiled._has_gpu", lambda: False)
    return model
