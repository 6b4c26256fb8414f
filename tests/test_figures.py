"""Figures tell the truth, and hold every name, at both widths."""

import json
from contextlib import nullcontext
from itertools import combinations
from types import SimpleNamespace

import pandas as pd
import pytest
from helpers import ROOT, TINY, made_up_text
from matplotlib.text import Text

from gltmn.analysis.colours import NEUTRAL, same_colours
from gltmn.analysis.compute import plot_compute
from gltmn.analysis.contexts import context_table, delays, plot_contexts
from gltmn.analysis.forgetting import plot_forgetting
from gltmn.analysis.memory import plot_timeline
from gltmn.analysis.recovery import plot_stream
from gltmn.analysis.style import NothingToShow, column_width
from gltmn.analysis.weights import (
    class_weights,
    module_colours,
    plot_clusters,
    plot_service,
    plot_weights,
    served_class,
    served_signs,
)
from gltmn.config.kinds import CLASSES
from gltmn.experiment import Config, run
from gltmn.report.content import class_table

TWINS = [f"parliament_proceedings_{language}_2019_cleaned_v2" for language in ("english", "german")]


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    names = [*TWINS, *(f"czech-reversed-{n}" for n in range(28))]
    texts = {name: made_up_text("abcdefgh"[n % 4 :][:4], n, lines=40) for n, name in enumerate(names)}
    settings = {"corpus": texts, "lam": 400, "fragments": 60, "models": "gltmn,gltmn-recall"}
    return run(Config(**TINY | settings, out=tmp_path_factory.mktemp("many")), report=False)


@pytest.mark.parametrize("width", [nullcontext, column_width])
def test_thirty_classes_fit(many, width):
    with width():
        figures = [draw(many["gltmn"]) for draw in (plot_clusters, plot_service, plot_timeline)]
        figures += [plot_stream(many.models), plot_contexts(many["gltmn-recall"]), plot_weights(many["gltmn"])]
    for figure in figures:
        figure.draw_without_rendering()
        assert max(ax.get_window_extent().width for ax in figure.axes) > 0.3 * figure.bbox.width
        assert min(text.get_fontsize() for text in figure.findobj(Text) if text.get_text()) >= 8
        for legend in figure.legends[-1:]:
            box = legend.get_window_extent()
            assert 0 <= box.x0 < box.x1 <= figure.bbox.width and box.y0 >= 0
            assert len({text.get_text() for text in legend.texts}) == 30
            assert len({handle.get_facecolor() for handle in legend.legend_handles}) == 30
    assert (
        len({label.get_text() for label in max(figures[1].axes, key=lambda ax: ax.bbox.size.prod()).get_yticklabels()})
        == 30
    )


def test_missed_switches_are_not_counted_as_recalled(many):
    model = many["gltmn-recall"]
    recalled = delays(model).notna().mean()
    (curve,) = plot_contexts(model).axes[2].lines
    assert recalled < 1 and curve.get_ydata()[-1] == pytest.approx(recalled)


def logged(classes, weights, **more):
    log = pd.DataFrame({"domain_name": classes, "sequence": range(len(classes))})
    about = {"has_weights": True, "has_contexts": "contexts" in more, "classes": sorted(set(classes))}
    return SimpleNamespace(**about, log=log, weights=pd.DataFrame(weights, dtype=float), **more)


def test_a_module_is_shown_with_its_sign():
    model = logged(["cs", "de", "en"], [[1.37, 0.1, 0, 0.9], [-1.52, -1.2, 0, 1.0], [0, 0, 0, 0.8]])
    assert served_class(model).tolist() == ["cs", "de", None, None] and served_signs(model) == ["+", "−", "", ""]
    assert module_colours(model)[2:] == [NEUTRAL, NEUTRAL]  # one that is unused, and one that is shared


def test_a_recall_module_serves_the_class_of_its_own_context():
    """Place 1 reads b early and then sleeps. Place 0's context is evicted by one of c, and place 2's is absorbed."""
    steps = [("a", 0, 0), ("b", 1, 1), ("b", 2, 2), *[("b", 2, 2)] * 8, *[("a", 0, 0)] * 3, ("c", 3, 0)]
    contexts = pd.DataFrame([step[1:] for step in steps], columns=["context", "place"])
    contexts["merged"] = [*[None] * 14, [2, 1]]
    weights = [[module == place if module <= n else None for module in range(3)] for n, (*_, place) in enumerate(steps)]
    assert served_class(logged([step[0] for step in steps], weights, contexts=contexts)).tolist() == ["c", "b", None]


def costing(flops):
    return {
        name: SimpleNamespace(name=name, kind=CLASSES, metrics={"flops_per_token": n, "perplexity": 6})
        for name, n in flops.items()
    }


def test_models_with_no_flops_have_no_compute_plot():
    with pytest.raises(NothingToShow, match="no FLOPs"):
        plot_compute(costing({"ngram": 0, "gltmn-hybrid": 0}))


def test_a_count_model_is_named_and_not_plotted():
    figure = plot_compute(costing({"ngram": 0, "lstm": 1e4}))
    assert [line.get_xydata().tolist() for line in figure.axes[0].lines] == [[[1e4, 6]]]
    assert [text.get_text() for text in figure.legends[0].texts] == ["lstm", "ngram (no FLOPs counted)"]


def test_classes_are_in_natural_order(many):
    expected = [*(f"czech-reversed-{n}" for n in range(28)), *TWINS]
    assert [heading for heading, _ in class_table(many, "perplexity")["columns"]] == expected
    assert (
        class_weights(many["gltmn"]).index.tolist() == context_table(many["gltmn-recall"]).columns.tolist() == expected
    )
    assert [text.get_text() for text in plot_stream(many.models).legends[-1].texts][:28] == expected[:28]


def test_a_model_keeps_its_colour_across_a_page():
    models = costing({"mine": 1e3, "yours": 1e4})
    with same_colours():
        alone, both = (plot_compute(one).axes[0].lines for one in ({"yours (run 2)": models["yours"]}, models))
    assert alone[0].get_color() == both[1].get_color() != both[0].get_color()


@pytest.fixture(scope="module")
def wide_names(tmp_path_factory):
    names = ["日本語のニュース記事と社説の全文コーパス", "中华人民共和国政府工作报告全文语料库", "한국어 뉴스", *TWINS]
    texts = {name: made_up_text("abcdefgh"[n:][:4], n, lines=200) for n, name in enumerate(names)}
    settings = {"corpus": texts, "lam": 400, "fragments": 15, "models": "plastic,gltmn-recall", "max_modules": 30}
    settings |= {"probe_every": 2000, "probe_tokens": 200}
    return run(Config(**TINY | settings, out=tmp_path_factory.mktemp("wide")), report=False)


@pytest.mark.filterwarnings("ignore:Glyph")  # a browser draws these with its own fonts
@pytest.mark.parametrize("width", [nullcontext, column_width])
def test_wide_names_and_thirty_modules_neither_overlap_nor_are_cut(wide_names, width):
    with width():
        figures = [draw(wide_names["plastic"]) for draw in (plot_weights, plot_clusters, plot_service)]
        figures += [plot_contexts(wide_names["gltmn-recall"]), plot_forgetting(wide_names.models)]
    for figure in figures:
        figure.draw_without_rendering()
        texts = [text for legend in figure.legends for text in legend.texts]
        for ax in figure.axes:
            texts += [ax.title, *(ax.get_xticklabels() + ax.get_yticklabels() if ax.axison else ax.texts)]
        boxes = [text.get_window_extent().padded(-1) for text in texts if not text.get_text().lstrip("−").isascii()]
        assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
        assert all(figure.bbox.count_contains(box.corners()) == 4 for box in boxes)
    for figure in figures[:3:2]:
        labels = [text for ax in figure.axes if ax.axison for text in ax.get_xticklabels() + ax.get_yticklabels()]
        boxes = {text.get_text(): text.get_window_extent().padded(-1) for text in labels}
        assert not any(one.overlaps(other) for one, other in combinations([boxes[str(n)] for n in range(30)], 2))


def test_every_probe_is_in_view(wide_names):
    for ax in plot_forgetting(wide_names.models).axes:
        (low, high), losses = ax.get_ylim(), [loss for line in ax.lines for loss in line.get_ydata()]
        assert len(losses) == 8 and low < min(losses) and max(losses) < high


@pytest.mark.filterwarnings("ignore")
def test_an_analysis_notebook_skips_what_does_not_apply(capsys):
    """One model with no weights, memory, contexts or probes, on documents with no labels or dates."""
    result = run(Config(corpus=["a cat", "a dog"] * 20, models="ngram", device="cpu"), report=False)
    for name in ("weights", "memory", "recovery", "forgetting", "compute", "cache", "contexts", "documents", "visits"):
        names = {"display": lambda shown: None, "__name__": "__main__"}
        for cell in json.loads((ROOT / f"nbs/analysis/{name}.ipynb").read_text(encoding="utf-8"))["cells"]:
            source = "".join(cell["source"])
            if cell["cell_type"] == "code" and 'corpus="speeches", lam' not in source:  # which trains its own model
                exec(source.replace("folder = None", f"folder = {str(result.path)!r}"), names)
        assert "Skipped. " in capsys.readouterr().out, name
