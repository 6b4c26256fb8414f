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
from helpers import BIN, ROOT, TINY
from nbclient import NotebookClient

from gltmn.experiment import Config

# ipykernel treats its output differently if it sees that it is under pytest.
ENVIRONMENT = {k: v for k, v in os.environ.items() if k not in ("GLTMN_PAPERMILL", "PYTEST_CURRENT_TEST")}
ENVIRONMENT["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"


@pytest.fixture(autouse=True)
def _notebooks(_work_in_a_temporary_folder):
    for name in ("run", "sweep", "analysis/weights"):
        (copy := Path("nbs", f"{name}.ipynb")).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / copy, copy)
    Path("settings.ini").touch()  # which makes this a checkout


def progress_notebook(tags):
    """It tells of its progress as a run does, and does not load PyTorch."""
    code = """from gltmn.core.progress import Progress, say
say(f"{batches} batches")
progress = Progress("lstm", batches)
for _ in range(batches):
    progress.step(1.0)
progress.close()"""
    cells = [nbformat.v4.new_code_cell("batches = 10", metadata={"tags": tags}), nbformat.v4.new_code_cell(code)]
    kernel = {"name": "python3", "display_name": "python3", "language": "python"}
    return nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})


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
    for name, value in {
        "lam": 200,
        "fragments": 2,
        "languages": "'en,cs'",
        "hidden": 8,
        "embedding": 8,
        "stm": 2,
        "max_modules": 3,
    }.items():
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
    nbformat.write(progress_notebook(["parameters"]), "theirs.ipynb")
    status, screen = in_terminal("papermill theirs.ipynb")
    assert status == 2 and "Missing argument 'OUTPUT_PATH'" in screen and not Path("reports").exists()


def test_a_named_output_off_a_terminal():
    nbformat.write(progress_notebook(["parameters", "gltmn"]), "ours.ipynb")
    command = ["papermill", "ours.ipynb", "out.ipynb", "-p", "batches", "20"]
    done = subprocess.run(command, env=ENVIRONMENT, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0 and "20 batches" in done.stderr and done.stderr.count(" left, ") == 5, done.stderr
    assert Path("out.ipynb").exists() and not Path("reports").exists()


def test_any_other_kernel_shows_progress_in_the_cell():
    cell = NotebookClient(progress_notebook([])).execute(env=ENVIRONMENT).cells[-1]
    shown = "".join(output.get("text", "") for output in cell.outputs)
    assert "10 batches" in shown and "100%|" in shown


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
