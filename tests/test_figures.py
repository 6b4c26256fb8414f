"""Figures tell the truth, and hold every name, at both widths."""

from contextlib import nullcontext
from types import SimpleNamespace

import pandas as pd
import pytest
from helpers import TINY, made_up_text
from matplotlib.text import Text

from gltmn.analysis.compute import plot_points
from gltmn.analysis.contexts import delays, plot_contexts
from gltmn.analysis.memory import plot_timeline
from gltmn.analysis.recovery import plot_stream
from gltmn.analysis.style import NEUTRAL, NothingToShow, column_width
from gltmn.analysis.weights import module_colours, plot_clusters, plot_service, plot_weights, served_class, served_signs
from gltmn.experiment import Config, run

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
    assert len({label.get_text() for label in figures[1].axes[1].get_yticklabels()}) == 30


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
    model = logged(["cs", "de"], [[1.37, 0.5, 0], [-1.52, 0.1, 0]])
    assert served_class(model).tolist() == ["de", "cs", None] and served_signs(model) == ["−", "+", ""]
    assert module_colours(model)[2] == NEUTRAL


def test_a_recall_module_serves_the_class_of_its_own_context():
    """Place 1 reads b early and then sleeps. Place 0's context is evicted by one of c, and place 2's is absorbed."""
    steps = [("a", 0, 0), ("b", 1, 1), ("b", 2, 2), *[("b", 2, 2)] * 8, *[("a", 0, 0)] * 3, ("c", 3, 0)]
    contexts = pd.DataFrame([step[1:] for step in steps], columns=["context", "place"])
    contexts["merged"] = [*[None] * 14, [2, 1]]
    weights = [[module == place if module <= n else None for module in range(3)] for n, (*_, place) in enumerate(steps)]
    assert served_class(logged([step[0] for step in steps], weights, contexts=contexts)).tolist() == ["c", "b", None]


def test_models_with_no_flops_have_no_compute_plot():
    with pytest.raises(NothingToShow, match="no FLOPs"):
        plot_points(pd.DataFrame({"flops_per_token": 0, "perplexity": [5, 6]}, ["ngram", "gltmn-hybrid"]))


def test_a_count_model_is_named_and_not_plotted():
    figure = plot_points(pd.DataFrame({"flops_per_token": [0, 1e4], "perplexity": [5, 6]}, ["ngram", "lstm"]))
    assert [line.get_xydata().tolist() for line in figure.axes[0].lines] == [[[1e4, 6]]]
    assert [text.get_text() for text in figure.legends[0].texts] == ["lstm", "ngram (no FLOPs counted)"]
