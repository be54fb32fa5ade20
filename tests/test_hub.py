"""`push`, and loading from the Hub, with the real client against a stand-in."""

import json
import re
import shutil
from pathlib import Path

import pytest
from huggingface_hub import ModelCard

from datamodules.errors import ZooError
from datamodules.sources.demo import NOTICE
from tests.helpers import cli, predict_json, record, rows
from tests.hub import TOKEN, Repo
from zoo import from_pretrained

PLOTS = ["calibration", "loss", "precision-and-recall", "roc-curve", "validation-accuracy"]
FILES = ["README.md", "config.json", "metrics.json", "model.safetensors", *(f"plots/{name}.png" for name in PLOTS)]


@pytest.fixture
def published(hub, demo_run):
    hub.repos["owner/name"] = repo = Repo(private=True)
    repo.commit({name: (demo_run / "model" / name).read_bytes() for name in FILES})
    return repo


def test_push_then_load_gives_the_same_scores(hub, demo_run, tmp_path, monkeypatch, capsys):
    assert cli("push", demo_run, "--repo", "owner/name") == 0
    assert capsys.readouterr().out == f"{hub.address}/owner/name\n"
    repo, tested = hub.repos["owner/name"], rows(demo_run / "predictions.csv")[0]
    assert (repo.private, len(repo.commits), sorted(repo.files)) == (True, 1, FILES)
    score = pytest.approx(float(tested["score"]), abs=1e-4)
    assert predict_json(capsys, tested["path"], "--model", "owner/name")[1][0]["score"] == score

    card = ModelCard(repo.files["README.md"].decode())
    assert card.text.strip().startswith(f"> **{NOTICE}**")
    assert {r.metric_type: r.metric_value for r in card.data.eval_results}["roc_auc"] == record(demo_run)["auroc"]
    assert set(re.findall(r'src="(.+?)"', card.text)) == set(FILES[4:])
    assert record(demo_run)["protocol"]["split_hash"] in card.text
    shutil.copy(tested["path"], tmp_path / "clip.mp4")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.+?)```", card.text, re.DOTALL)[1], snippet := {})
    assert snippet["prediction"].score == score
    assert snippet["model"].labels == ("non-violent", "violent")


def test_a_dry_run_is_exactly_what_goes_and_none_of_it_is_the_users(hub, few_clips, blind_detector, tmp_path, capsys):
    header, *lines = few_clips.read_text().replace("scene", "secret-camera").splitlines()
    for name, part in {"secret-site": lines[:12], "secret-yard": lines[12:]}.items():
        (tmp_path / f"{name}.csv").write_text("\n".join([header, *(f"{few_clips.parent}/{line}" for line in part)]))
    run, sources = tmp_path / "secret-run", [f"--data.source={path}" for path in tmp_path.glob("*.csv")]
    detector = shutil.copy(blind_detector, tmp_path / "secret-detector.pt")
    assert cli("fit", "--config", "push", *sources, "--data.detector", detector, "--out", run) == 0
    (run / "model/secret.jpg").touch()
    assert cli("push", run, "--repo", "owner/name", "--dry-run", "--out", tmp_path / "dry") == 0
    assert hub.asked == []
    listed = capsys.readouterr().out.partition("owner/name (private)")[2]
    assert cli("push", run / "model", "--repo", "owner/name") == 0
    files, folder = hub.repos["owner/name"].files, tmp_path / "dry/upload/name"
    assert files == {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
    assert [line.split()[1] for line in listed.splitlines()[1:]] == sorted(files)
    for private in ("secret", str(tmp_path), str(few_clips.parent), "fight0", TOKEN, "image/jpeg"):
        assert private.encode() not in hub.received + b"".join(files.values())
    assert b"trainer's own detector" in files["README.md"]
    video = few_clips.with_name("push0.mp4")
    assert from_pretrained("owner/name").predict(video) == from_pretrained(run).predict(video)


def test_a_public_repository_needs_asking_for(hub, demo_run, caplog):
    model, hub.repos["owner/open"] = from_pretrained(demo_run), Repo(private=False)
    with pytest.raises(ZooError, match="exists and is public"):
        model.push_to_hub("owner/open")
    hub.faults["GET /api/models"] = 404  # as when it is made between the look and the creation, which gets 409
    with pytest.raises(ZooError, match="can't be told"):
        model.push_to_hub("owner/open")
    assert not hub.repos["owner/open"].commits
    hub.faults.clear()
    hub.repos["owner/closed"] = Repo(private=True)
    for name in ("open", "new", "closed"):
        model.push_to_hub(f"owner/{name}", public=True)
    assert [(repo.private, len(repo.commits)) for repo in hub.repos.values()] == [(False, 1), (True, 1), (False, 1)]
    assert "stays so" in caplog.text


@pytest.mark.parametrize(
    ("where", "fault", "message"),
    [
        ("repos/create", 500, "answered 500"),
        ("repos/create", 401, "refused the token"),
        ("validate-yaml", 400, "refused the card"),
        ("preupload", 404, "no permission"),
        ("PUT /blobs", "drop", "Try again"),
        ("/commit/", "drop", "connection failed"),
        ("/commit/", 409, "answered 409"),
    ],
)
def test_a_failed_push_says_why_and_a_retry_is_safe(hub, published, where, fault, message):
    model, hub.faults[where] = from_pretrained("owner/name"), fault
    with pytest.raises(ZooError, match=message):
        model.push_to_hub("owner/copy")
    assert not hub.repos.get("owner/copy", Repo(True)).commits
    hub.faults.clear()
    for _ in range(2):
        model.push_to_hub("owner/copy")
    assert (hub.repos["owner/copy"].private, len(hub.repos["owner/copy"].commits)) == (True, 1)


def test_tokens_permissions_and_names(hub, demo_run, monkeypatch, capsys):
    for token, repo, status, message in [
        (TOKEN, "stranger/name", 1, "no permission"),
        ("hf_expired", "owner/name", 1, "refused the token"),
        ("", "owner/name", 1, "no Hugging Face token"),
        (TOKEN, "name", 2, "owner/name"),
        (TOKEN, "owner/my model", 2, "--repo"),
    ]:
        monkeypatch.setenv("HF_TOKEN", token)
        assert cli("push", demo_run, "--repo", repo) == status
        assert message in (error := capsys.readouterr().err)
        assert "hf_" not in error
    assert not hub.repos


def test_an_ablation_goes_in_one_command_or_not_at_all(hub, ablation):
    hub.repos["owner/rate-lr-0.001"] = Repo(private=False)
    assert cli("push", ablation, "--repo", "owner/rate") == 1
    assert list(hub.repos) == ["owner/rate-lr-0.001"]
    hub.repos.clear()
    assert cli("push", ablation, "--repo", "owner/rate") == 0
    assert {name: from_pretrained(name).lr for name in hub.repos} == {
        "owner/rate-lr-0.01": 0.01,
        "owner/rate-lr-0.001": 0.001,
    }


@pytest.mark.parametrize(
    "change", [lambda model: model.head[0].weight.data.add_(1), lambda model: setattr(model, "threshold", 0.9)]
)
def test_a_changed_model_loses_its_results(hub, published, change):
    published.commit({"notes.txt": b"mine"})
    model = from_pretrained("owner/name", token=f"{TOKEN}\n")
    model.push_to_hub("owner/copy", token=f"{TOKEN}\n")
    assert sorted(hub.repos["owner/copy"].files) == FILES
    change(model)
    model.push_to_hub("owner/name")
    assert sorted(published.files) == ["README.md", "config.json", "model.safetensors", "notes.txt"]
    assert ModelCard(hub.repos["owner/name"].files["README.md"].decode()).data.eval_results is None


def test_revisions_tokens_and_the_cache(hub, published, tmp_path, monkeypatch):
    first = published.head
    published.commit(
        {"config.json": json.dumps(json.loads(published.files["config.json"]) | {"threshold": 0.7}).encode()}
    )
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(ZooError, match=r"private \(401\)"):
        from_pretrained("owner/name")
    options = {"token": TOKEN, "cache_dir": tmp_path / "mine"}
    assert from_pretrained("owner/name", **options).threshold == 0.7
    assert from_pretrained("owner/name", revision=first, **options).threshold == 0.5
    assert not list(Path(tmp_path / "hub-cache").rglob("*.safetensors"))
    for fault in ("drop", 500):
        hub.faults[""] = fault
        assert from_pretrained("owner/name", **options).threshold == 0.7
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    hub.asked.clear()
    assert from_pretrained(f"owner/name@{first}", **options).threshold == 0.5
    with pytest.raises(ZooError, match="HF_HUB_OFFLINE is set, and it is not in the cache"):
        from_pretrained("owner/name")
    assert hub.asked == []


@pytest.mark.parametrize(
    ("name", "faults", "message"),
    [
        ("owner/other", {}, r"no such directory or Hub repository.*\(404\)"),
        ("owner/name@v9", {}, "no such revision"),
        ("owner/name", {"": 500}, "answered 500"),
        ("owner/name", {"": "drop"}, "connection failed"),
        ("owner/name", {"GET.*safetensors": "cut"}, "was cut"),
    ],
)
def test_a_failed_download_says_why_and_spoils_nothing(hub, published, name, faults, message):
    hub.faults = faults
    with pytest.raises(ZooError, match=message):
        from_pretrained(name)
    hub.faults = {}
    assert from_pretrained("owner/name").architecture == "idg"


def test_a_repository_of_pickles_is_not_loaded(hub, published):
    published.files["pytorch_model.bin"] = published.files.pop("model.safetensors")
    with pytest.raises(ZooError, match=r"has no model\.safetensors"):
        from_pretrained("owner/name")
    assert not [request for request in hub.asked if ".bin" in request]


def test_a_mistyped_folder_is_not_sent_to_the_hub(hub, published, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "owner").mkdir()
    with pytest.raises(ZooError, match="no such folder"):
        from_pretrained("owner/name")
    assert hub.asked == []
    assert from_pretrained("hf://owner/name").architecture == "idg"


def test_fine_tuning_from_the_hub(hub, published, few_clips, tmp_path):
    flags = ["--data.source", few_clips, "--trainer.max_epochs", 1, "--out", tmp_path / "run"]
    assert cli("fit", "--from", "owner/name", *flags) == 0
    assert record(tmp_path / "run")["model"]["started_from"] == f"owner/name@{published.head}"
    assert f"from: hf://owner/name@{published.head}" in (tmp_path / "run/config.yaml").read_text()
    assert ModelCard.load(tmp_path / "run/model/README.md").data.base_model == ["owner/name"]
    assert "had seen them can't be told" in (tmp_path / "run/model/README.md").read_text()
