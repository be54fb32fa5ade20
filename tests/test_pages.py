"""Reports and explanations, opened in a real browser."""

import json
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from tests.helpers import cli, record, rows, write_video
from tests.support.scanning import write_recording
from zoo import from_pretrained
from zoo.evaluation.explain import explain
from zoo.models.idg import IDG

NASTY = "<img src=x onerror=alert(1)> $a^$ 日本"


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


@pytest.fixture
def visit(browser):
    """Opens a page, and checks that it is whole, stands alone and fits a phone."""
    page, asked, faults = browser.new_page(viewport={"width": 390, "height": 800}), [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("console", lambda message: faults.append(message.text))

    def visit(path):
        page.goto(path.as_uri())
        assert (asked, faults) == ([path.as_uri()], [])
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        return page

    yield visit
    page.close()


def test_a_runs_report(demo_run, visit):
    page, result = visit(demo_run / "report.html"), record(demo_run)
    assert f"{result['auroc']:.3f}" in page.get_by_role("row", name="auroc").inner_text()
    assert page.locator(".matrix tbody td").all_inner_texts() == list(map(str, np.ravel(result["confusion_matrix"])))
    assert [plot.get_attribute("alt") for plot in page.locator(".plot").all()] == [
        "ROC curve", "Precision and recall", "Calibration", "Loss", "Validation accuracy",
    ]  # fmt: skip


def test_mistakes_come_worst_first_and_names_stay_text(demo_run, few_clips, tmp_path, visit):
    for name, wrong in {"fight": "normal", "walk": "violent"}.items():
        (tmp_path / wrong).mkdir()
        for scene in range(3):
            shutil.copy(few_clips.with_name(f"{name}{scene}.mp4"), tmp_path / wrong / f"{NASTY}{scene}.mp4")
    assert cli("evaluate", tmp_path, "--model", demo_run, "--out", tmp_path / "out") == 0
    wrong = [row for row in rows(tmp_path / "out/predictions.csv") if row["label"] != row["predicted"]]
    wrong.sort(key=lambda row: -abs((row["label"] == "violent") - float(row["score"])))
    captions = visit(tmp_path / "out/report.html").locator(".mistake:has(img) figcaption").all()
    assert [caption.get_attribute("title") for caption in captions] == [row["path"] for row in wrong]
    assert NASTY in captions[0].inner_text()


def test_a_comparisons_report(ablation, visit):
    page = visit(ablation / "report.html")
    assert page.locator("table").first.locator("tbody th").all_inner_texts() == ["lr=0.01", "lr=0.001"]
    assert not page.locator(".matrix").last.is_visible()
    page.locator("summary").last.click()
    assert page.locator(".matrix").last.is_visible()


def test_explaining_the_graph(demo_run, few_clips, tmp_path, visit, capsys):
    video = few_clips.with_name("fight1.mp4")
    assert cli("explain", video, "--model", demo_run, "--out", tmp_path, "--json") == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["score"] == from_pretrained(demo_run).predict(video).score
    assert sum(person["share"] for person in facts["attention"]) == pytest.approx(1)
    page = visit(tmp_path / "report.html")
    assert page.locator("h2").all_inner_texts() == ["The identity graph", "Who was attended to"]
    assert f"{facts['score_without_temporal_edges']:.3f}" in page.locator("dl").inner_text()
    assert cli("explain", tmp_path / "gone.mp4", "--model", demo_run, "--out", tmp_path, "--overwrite") == 1
    assert (tmp_path / "pictures/graph.png").is_file()


def test_removing_edges_is_as_if_the_graph_never_had_them(few_clips):
    video, model = few_clips.with_name("fight1.mp4"), IDG(crop={"size": 32, "frames": 2}).eval()
    model.fusion.gate[2].weight.data[:], model.fusion.gate[2].bias.data[:] = 0, model.fusion.gate[2].bias.new([0, 1])
    found = explain(model, video)
    assert found.facts["gate"] == pytest.approx({"cnn": 1 / (1 + np.e), "gnn": np.e / (1 + np.e)})
    assert list(found.pictures) == ["graph", "people", "crop"]
    for kind, graph in {"spatial": {"radius": 0}, "temporal": {"span": 0}}.items():
        other = IDG(crop={"size": 32, "frames": 2}, graph=graph)
        other.load_state_dict(model.state_dict())
        score = found.facts[f"score_without_{kind}_edges"]
        assert score == pytest.approx(other.predict(video).score, abs=1e-7)
        assert score != pytest.approx(found.facts["score"], abs=1e-6)


def test_explaining_a_push(few_clips, blind_detector, tmp_path, visit, capsys):
    run, video = tmp_path / "run", few_clips.with_name("push1.mp4")
    assert cli("fit", "--config", "zoo/push.yaml", "--data.source", few_clips, "--out", run) == 0
    assert cli("explain", video, "--model", run, "--out", tmp_path / "a") == 0
    facts, prediction = json.loads((tmp_path / "a/explanation.json").read_text()), from_pretrained(run).predict(video)
    assert (facts["score"], facts["tracks"], facts["time"]) == (prediction.score, prediction.tracks, prediction.time)
    assert max(max(filter(None, angles["left arm"])) for angles in facts["angles"].values()) > 60
    assert visit(tmp_path / "a/report.html").locator("h2").all_inner_texts() == ["Skeletons", "Angles"]

    nobody = write_video(tmp_path / "nobody.mp4", 11, 3)
    assert cli("explain", nobody, "--model", run, "--data.detector", blind_detector, "--out", tmp_path / "b") == 0
    assert "no two people" in capsys.readouterr().out
    assert [path.name for path in (tmp_path / "b/pictures").iterdir()] == ["windows.png"]


def test_a_scans_report_and_its_videos(stub_predictor, tmp_path, visit):
    write_recording(tmp_path / f"in/{NASTY}.mp4", fights=((5.3, 7.5), (20, 24)))
    (tmp_path / "in/text.mp4").write_text("hello")
    assert cli("scan", tmp_path / "in", "--clips", "--annotate", "--out", tmp_path / "out") == 1
    page = visit(tmp_path / "out/report.html")
    assert NASTY in page.locator(".source h3").first.inner_text()
    assert "Not fully scored: 1 of 2 sources" in page.get_by_role("note").inner_text()
    assert page.locator(".event b").all_inner_texts() == [
        "1. 00:00:19 to 00:00:25, score 0.90",
        "2. 00:00:04 to 00:00:08, score 0.77",
    ]
    assert page.locator(".event img").count() == 2
    page.locator(".event-range").last.click()
    assert page.locator(".event:target").get_attribute("id") == "event-2"
    page.get_by_role("link", name="Annotated video").click()
    page.wait_for_function("document.querySelector('video')?.readyState >= 2")
    assert page.evaluate("document.querySelector('video').duration") == pytest.approx(30, abs=0.1)
