"""Tables and figures for a paper, the callback, TensorBoard, and a file of parameters."""

import os
import re
import shutil
import subprocess
from contextlib import closing
from importlib import metadata
from itertools import islice
from pathlib import Path

import pytest
import yaml
from helpers import ROOT, TINY, losses
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from gltmn.cli import main
from gltmn.experiment import Config, Plan, run
from gltmn.report.tables import Figures, latex
from gltmn.runs.folder import Run

STORED = Path(__file__).parent / "stored"


def test_seeds_become_one_table(corpus, capsys):
    settings = TINY | {"corpus": corpus, "models": "lstm,slow=lstm(lr=1e-5),independent", "lr": 0.03}
    runs = [run(Config(**settings, seed=seed, out=f"s{seed}"), report=False) for seed in (0, 1)]
    assert main(["export", "s0", "s1", "--out", "paper", "--spread", "sd"]) == 0
    assert "paper/results.tex" in capsys.readouterr().out

    first, second = (one["lstm"].metrics["perplexity"] for one in runs)
    mean, deviation = (first + second) / 2, abs(first - second) / 2**0.5
    assert rf"lstm & \textbf{{{mean:.2f}}} $\pm$ {deviation:.2f} &" in Path("paper/results.tex").read_text()
    assert f"| lstm | **{mean:.2f}** ± {deviation:.2f} |" in Path("paper/results.md").read_text(encoding="utf-8")

    assert main(["export", "s0", "s0", "--out", "twice"]) == 2 and "not two seeds" in capsys.readouterr().err
    run(Config(**settings | {"lam": 800}, seed=2, out="longer"), report=False)
    assert main(["export", "s0", "longer", "--out", "mixed"]) == 2 and "differ in their" in capsys.readouterr().err
    assert not Path("twice").exists() and not Path("mixed").exists()


def test_a_released_sweep_is_exported():
    assert main(["export", str(STORED / "sweep-1"), "--out", "paper"]) == 0
    assert re.search(r"lstm & 9\.11 \$\\pm\$ 3\.\d\d &", Path("paper/results.tex").read_text())


def test_it_compiles_whatever_the_names_hold(finished, capsys):
    if not shutil.which("pdflatex"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("pdflatex is not on PATH.")
    assert (
        main(["export", str(finished.path), "--out", "."]) == 0 and "lacks some characters" in capsys.readouterr().err
    )
    figures = sorted(Path().glob("*.pdf"))
    assert {"recovery.pdf", "gltmn-weights.pdf", "compute.pdf", "cache.pdf"} <= {path.name for path in figures}
    for figure in map(Path.read_bytes, figures):
        assert b"/Type3" not in figure and b"/FontFile2" in figure and b"/MediaBox [ 0 0 237.6 " in figure

    names = ["".join(map(chr, range(start, start + 64))) for start in range(0, 1280, 64)] + ["[x]", "*", "🙂", ""]
    Path("names.tex").write_text(latex({"[\n%": dict.fromkeys(names, Figures("-1.00", "0.10", best=True))}, "a\nb"))
    body = [rf"\input{{{path}}}" for path in Path().glob("*.tex")] + [
        rf"\includegraphics{{{path}}}" for path in figures
    ]
    document = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    Path("paper.ltx").write_text("\n\n".join([document, *body, r"\end{document}"]))
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper.ltx"], capture_output=True, errors="replace")
    assert done.returncode == 0, done.stdout


def test_a_callback_sees_every_batch(corpus):
    seen = []
    result = run(Config(**TINY, corpus=corpus, models="gltmn,lstm"), report=False, callback=seen.append)
    for name, one in result.models.items():
        steps = [(step.index, step.loss, step.batch.label) for step in seen if step.model == name]
        assert steps == list(zip(one.log.index, one.log["loss"], one.log["domain"], strict=True))


def test_tensorboard_has_each_batch_once_after_a_resume(corpus):
    config = Config(**TINY, corpus=corpus, models="lstm", out="run", tensorboard=True, probe_every=1800)
    for batches in (3, 5):
        with (plan := Plan(config)).locked(), closing(plan.steps("lstm")) as steps:
            list(islice(steps, batches))
        if batches == 3:
            earlier = Path("run/lstm/checkpoint.safetensors").read_bytes()
    Path("run/lstm/checkpoint.safetensors").write_bytes(earlier)  # as after a kill
    result, events = run(config, report=False), EventAccumulator("run/lstm/tensorboard").Reload()
    assert [event.value for event in events.Scalars("online/loss")] == pytest.approx(losses("run/lstm"))
    assert [event.value for event in events.Scalars("held-out loss/two")] == pytest.approx(
        list(result.first.probes["two"])
    )


def test_a_file_of_parameters(corpus):
    shutil.move(corpus, "2024-01-02")
    text = yaml.safe_dump(TINY) + "corpus: 2024-01-02\nmodels: [lstm, ngram]\nlr: 1e-2\nseed: 3\n"
    Path("run.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert main(["run", "--config", "run.yaml", "--seed", "4", "--out", "run", "--no-report"]) == 0
    config = Run("run")["lstm"].config
    assert [config[name] for name in ("lr", "seed", "lam")] == [0.01, 4, 600] and len(Run("run").models) == 2


@pytest.mark.parametrize(
    ("command", "text", "message"),
    [
        ("run", "lamda: 5", "Did you mean 'lam'?"),
        ("run", "seeds: 5", "Did you mean 'seed'?"),
        ("run", "lam: [", "not valid YAML"),
        ("run", "lam 5", "a parameter on each line"),
        ("run", None, "Cannot read"),
        ("sweep", "seeds: [0, 1]\ndev_seeds: 1", "Seed 1 is in both"),
        ("sweep", "grid: {stm: [4, 40]}", "larger than the size limit"),
    ],
)
def test_a_bad_file_of_parameters(command, text, message, capsys):
    if text:
        Path("bad.yaml").write_text(text)
    assert main([command, "--config", "bad.yaml"]) == 2 and message in capsys.readouterr().err


def test_the_version_is_the_one_to_cite(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    cited = yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"]
    assert capsys.readouterr().out == f"gltmn {cited}\n" and cited == metadata.version("gltmn")
