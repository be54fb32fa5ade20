"""Timeouts, caching and errors of Hub requests, with the real client against a stand-in."""

import io
import os
import pickle
from functools import partial

import pytest
import timm
import torch
from huggingface_hub import ModelCard
from safetensors.torch import save

from datamodules.errors import UsageError, ZooError
from tests.helpers import ROOT, cli, python
from tests.hub import TOKEN, Repo
from zoo import from_pretrained
from zoo.models import r3d
from zoo.models.backbone import trained_network

BACKBONE = "test_resnet.r160_in1k"
MODEL = ROOT / "tests/saved/format-1-run/model"
CLIPS = ROOT / "tests/saved/format-1-videos/clips/clips.csv"

load_backbone = partial(trained_network, BACKBONE, "--model.backbone")
PRETRAINED_LOADERS = pytest.mark.parametrize(
    "load_weights", [lambda: load_backbone().state_dict(), r3d._imagenet_weights], ids=["timm", "r3d"]
)


def publish(hub, name, files, private=False):
    hub.repos[name] = Repo(private)
    hub.repos[name].commit(files)
    return hub.repos[name]


@pytest.fixture
def backbone_weights(hub):
    """Random weights, published under the names of two pretrained models."""
    weights = timm.create_model(BACKBONE).state_dict()
    for name in (f"timm/{BACKBONE}", r3d.IMAGENET_MODEL):
        publish(hub, name, {"model.safetensors": save(weights)})
    return weights


@pytest.fixture
def private_repo(hub):
    return publish(hub, "owner/name", {path.name: path.read_bytes() for path in MODEL.glob("*.*")}, private=True)


@pytest.mark.parametrize("name", ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"])
@pytest.mark.parametrize("timeout", [1_500_000_000, 10**30, -1])
def test_downloads_work_with_out_of_range_timeout(private_repo, backbone_weights, name, timeout, monkeypatch):
    for load in (load_backbone, r3d._imagenet_weights, partial(from_pretrained, "owner/name")):
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", timeout)
        assert load()


def test_importing_tests_resets_hub_environment():
    user_settings = {"HF_HUB_ETAG_TIMEOUT": "1500000000", "HF_TOKEN": "hf_user", "HF_HUB_CACHE": "user-cache"}
    script = "import tests, os; print(*os.environ)"
    assert not user_settings.keys() & python("-c", script, env=os.environ | user_settings, check=True).stdout.split()


@PRETRAINED_LOADERS
def test_cached_pretrained_weights_need_no_request(hub, backbone_weights, load_weights):
    torch.testing.assert_close(load_weights(), backbone_weights)
    hub.asked.clear()
    torch.testing.assert_close(load_weights(), backbone_weights)
    assert hub.asked == []


def test_backbone_without_safetensors_is_cached_too(hub):
    weights, buffer = timm.create_model(BACKBONE).state_dict(), io.BytesIO()
    torch.save(weights, buffer)
    publish(hub, f"timm/{BACKBONE}", {"pytorch_model.bin": buffer.getvalue()})
    load_backbone()
    hub.asked.clear()
    torch.testing.assert_close(load_backbone().state_dict(), weights)
    assert hub.asked == []


@PRETRAINED_LOADERS
@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ({"GET": "cut"}, "was cut"),
        ({"": "drop"}, "connection failed"),
        ({"GET": 503}, "answered 503"),
        ({"": (403, "EgressLimitReached")}, "download limit"),
    ],
)
def test_failed_pretrained_download_names_cause(hub, backbone_weights, load_weights, faults, message):
    hub.faults = faults
    with pytest.raises(ZooError, match=message):
        load_weights()
    hub.faults = {}
    torch.testing.assert_close(load_weights(), backbone_weights)


@PRETRAINED_LOADERS
def test_damaged_cache_entry_is_named_and_downloaded_again_once_deleted(backbone_weights, load_weights, tmp_path):
    load_weights()
    path = next(tmp_path.glob("hub-cache/*/snapshots/*/model.safetensors")).resolve()
    path.write_bytes(b"truncated")
    with pytest.raises(ZooError, match=f"{path.name} is damaged"):
        load_weights()
    path.unlink()
    torch.testing.assert_close(load_weights(), backbone_weights)


def test_backbone_without_pretrained_weights_is_usage_error():
    name = next(name for name in timm.list_models() if not timm.models.is_model_pretrained(name))
    with pytest.raises(UsageError, match=r"no pretrained weights.*--model.init random"):
        trained_network(name, "--model.backbone")


def test_crossval_requests_parent_model_once(hub, private_repo, tmp_path):
    data_flags = ["--data.source", CLIPS, "--data.val_share", 0.3, "--data.takes", 0, "--data.draws", 8]
    flags = ["--folds", 2, "--trainer.max_epochs", 1, "--out", tmp_path / "out"]
    assert cli("crossval", "--from", "owner/name", *data_flags, *flags) == 0
    assert hub.asked.count("HEAD /owner/name/resolve/main/config.json") == 1
    assert len(hub.asked) == len(set(hub.asked))


@pytest.mark.parametrize("request_pattern", ["repos/create", "objects/batch", "PUT /blobs", "/commit/"])
def test_storage_limit_is_not_reported_as_missing_permission(hub, request_pattern, capsys):
    hub.faults[request_pattern] = (403, "StorageLimitReached")
    assert cli("push", MODEL, "--repo", "owner/name") == 1
    assert "storage limit is reached (as the test asked)" in capsys.readouterr().err


@pytest.mark.parametrize("has_record", [True, False])
def test_model_loaded_with_token_keeps_results_and_not_token(hub, private_repo, has_record, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")
    if not has_record:
        private_repo.commit({"metrics.json": None})
    model = from_pretrained("owner/name", token=TOKEN)
    assert TOKEN.encode() not in pickle.dumps(model.saved)
    model.push_to_hub("owner/copy", token=TOKEN)
    files = hub.repos["owner/copy"].files
    assert ("metrics.json" in files) == has_record
    assert bool(ModelCard(files["README.md"].decode()).data.eval_results) == has_record


def test_debug_traceback_masks_malformed_token(hub, monkeypatch, capsys):
    monkeypatch.setenv("HF_TOKEN", f"{TOKEN}\vsuffix")
    assert cli("push", MODEL, "--repo", "owner/name", "--debug") == 1
    output = capsys.readouterr().err
    assert "Bearer ***" in output
    assert TOKEN not in output


def test_push_stops_if_record_download_fails(hub, private_repo):
    hub.faults[r"metrics\.json"] = 500
    with pytest.raises(ZooError, match="answered 500"):
        from_pretrained("owner/name").push_to_hub("owner/name")
    assert len(private_repo.commits) == 1
