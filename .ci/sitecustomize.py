"""Python imports this into every process that .ci/run starts, of which the tests start dozens.

Each would otherwise spend a quarter of a short run searching the libraries' million objects for cycles, at import and
at exit.
"""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
