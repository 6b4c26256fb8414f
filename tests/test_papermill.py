"""The user's own command, on a terminal."""

import json
import os
import pty
import shlex
import shutil
import subprocess
import termios
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

import nbformat
import pytest
from helpers import BIN, ROOT, TINY, flags
from nbclient import NotebookClient

from gltmn.experiment import Config

# ipykernel treats its output differently if it sees that it is under pytest.
ENVIRONMENT = {k: v for k, v in os.environ.items() if k not in ("GLTMN_PAPERMILL", "PYTEST_CURRENT_TEST")}
ENVIRONMENT["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"


@pytest.fixture(autouse=True)
def _notebooks(_work_in_a_temporary_folder):
    shutil.copytree(ROOT / "nbs", "nbs")


def in_terminal(command):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    process = subprocess.Popen(shlex.split(command), stdin=theirs, stdout=theirs, stderr=theirs, env=ENVIRONMENT)
    os.close(theirs)
    screen = b""
    with suppress(OSError):  # how Linux says that the other end has closed
        while chunk := os.read(ours, 4096):
            screen += chunk
    os.close(ours)
    return process.wait(), screen.decode()


def test_the_literal_command():
    """The command is exactly the README's. To keep it short, the copy of the notebook has smaller defaults."""
    notebook = Path("nbs/run.ipynb")
    text = notebook.read_text()
    for name, value in {"lam": 200, "fragments": 5, "hidden": 8, "stm": 2, "max_modules": 3}.items():
        text = text.replace(f'"{name} = ', f'"{name} = {value}  # ')
    notebook.write_text(text)

    status, screen = in_terminal("papermill nbs/run.ipynb -p lam 10000")
    assert status == 0, screen
    (report,) = Path("reports").glob("*/report.html")
    assert screen.index("%|") < screen.index(" left") < screen.index("confusion") < screen.index(f"Report: {report}")
    assert "Warning" not in screen
    for model in ("gltmn", "poe", "lstm", "independent"):
        assert json.loads((report.parent / model / "config.json").read_text())["lam"] == 10000
    assert len(list(Path("reports").glob("run-*.ipynb"))) == 1


@pytest.mark.parametrize(
    ("arguments", "message"), [("-p lamda 5", "Did you mean 'lam'?"), ("-p lam 3", "under one batch")]
)
def test_bad_input_is_one_line(arguments, message):
    status, screen = in_terminal(f"papermill nbs/run.ipynb {arguments}")
    assert status != 0 and message in screen and len(screen.strip().splitlines()) == 1
    assert not list(Path("reports").iterdir())


def test_other_notebooks_are_left_to_papermill():
    status, screen = in_terminal("papermill nbs/00_errors.ipynb")
    assert status == 2 and "Missing argument 'OUTPUT_PATH'" in screen and not Path("reports").exists()


def test_a_named_output_off_a_terminal(corpus):
    parameters = [word for flag in flags(**TINY, corpus=corpus, models="lstm") for word in ("-p", *flag[2:].split("="))]
    done = subprocess.run(
        ["papermill", "nbs/run.ipynb", "out.ipynb", *parameters],
        env=ENVIRONMENT,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert (
        done.stderr.count(" left, ") == 5 and Path("out.ipynb").exists() and not list(Path("reports").glob("*.ipynb"))
    )


def test_any_other_kernel_shows_progress_in_the_cell(corpus):
    settings = TINY | {"corpus": str(corpus), "models": "lstm"}
    code = nbformat.v4.new_code_cell(f"from gltmn.experiment import *\nrun(Config(**{settings}), report=False)")
    (cell,) = NotebookClient(nbformat.v4.new_notebook(cells=[code])).execute(env=ENVIRONMENT).cells
    shown = "".join(output.get("text", "") for output in cell.outputs)
    assert "3,600 tokens" in shown and "100%|" in shown


def test_an_analysis_notebook_takes_a_run_folder(finished):
    status, screen = in_terminal(f"papermill nbs/analysis/weights.ipynb -p folder {shlex.quote(str(finished.path))}")
    assert status == 0, screen
    (executed,) = Path("reports").iterdir()
    assert "日本語" in executed.read_text(encoding="utf-8")


def test_the_sweep_notebook_runs_a_local_cluster(corpus):
    read = {name: TINY[name] for name in ("lam", "fragments", "hidden", "embedding", "device")} | {"corpus": corpus}
    parameters = " ".join(f"-p {name} {shlex.quote(str(value))}" for name, value in read.items())
    status, screen = in_terminal(
        f"papermill nbs/sweep.ipynb {parameters} -p models lstm -p grid lr=0.01,0.02 -p seeds 0,1"
    )
    assert status == 0 and "Warning" not in screen, screen
    (report,) = Path("reports").glob("*/report.html")
    assert screen.index("[4/4]") < screen.index(" ± ") < screen.index(f"Report: {report}")


@pytest.mark.parametrize("notebook", ["run", "sweep"])
def test_the_parameters_cell_is_tagged_and_matches_config(notebook):
    (cell,) = (
        c
        for c in json.loads(Path(f"nbs/{notebook}.ipynb").read_text())["cells"]
        if "parameters" in c["metadata"].get("tags", ())
    )
    exec("".join(cell["source"]), {}, declared := {})
    expected = {parameter.name: parameter.default for parameter in fields(Config)} | {"models": "auto"}
    if notebook == "sweep":
        del expected["seed"]
        expected |= {
            name: declared[name] for name in ("grid", "seeds", "dev_seeds", "choose_by", "scheduler", "workers")
        }
    assert declared == expected
