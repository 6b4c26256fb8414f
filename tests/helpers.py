import json
import random
import sys
import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer
from pathlib import Path

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent

# Small enough to run in a moment, and still to grow, reach the size limit and swap modules.
TINY = {
    "lam": 600,
    "fragments": 6,
    "hidden": 8,
    "large_hidden": 12,
    "embedding": 6,
    "stm": 2,
    "max_modules": 4,
    "period": 600,
    "cache_size": 30,
    "device": "cpu",
}


def made_up_text(letters, seed, lines=600):
    rng = random.Random(seed)
    words = ["".join(rng.choices(letters, k=rng.randint(2, 6))) for _ in range(40)]
    return "".join(" ".join(rng.choices(words, k=8)) + "\n" for _ in range(lines))


def flags(**parameters):
    return [f"--{name}={value}" for name, value in parameters.items()]


def losses(folder):
    return [json.loads(line)["loss"] for line in (Path(folder) / "losses.jsonl").read_text().splitlines()]


@contextmanager
def serving(handler):
    """An HTTP server on a free port of the loopback interface."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"}
