"""statsforecast's models, run in a Python 3.14 subprocess."""

import hashlib
import json
import subprocess
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path

lazy from uv import find_uv_bin

PEER_MODELS = ["AutoETS", "AutoARIMA", "Theta", "MSTL"]
WORKER = Path(__file__).with_name("statsforecast_worker.py")


class Peers(AbstractContextManager):
    """The worker, started at the first request by ``python``, or by ``uv run`` if that is None.

    ``store`` is a JSON Lines file of forecasts, keyed by a hash of the request.
    """

    def __init__(self, python=None, store=None):
        self.python = python
        self.store = store
        lines = store.read_text().splitlines() if store and store.exists() else []
        self.responses = dict(map(json.loads, lines))

    @cached_property
    def process(self):
        runner = [self.python] if self.python else [find_uv_bin(), "run", "--quiet", "--script"]
        pipe = subprocess.PIPE
        return subprocess.Popen([*runner, WORKER], stdin=pipe, stdout=pipe, text=True)

    def __exit__(self, *exception):
        if "process" in vars(self):
            self.process.communicate()

    def send_request(self, **request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        response = self.process.stdout.readline()
        if not response:
            raise RuntimeError(f"{WORKER.name} exited with status {self.process.wait()}.")
        return json.loads(response)

    def forecast_case(self, model, case):
        """Return forecast, lower, upper (90%), seconds, and failure if it fell back to naive."""
        request = {
            "model": model,
            "train": case.train.tolist(),
            "horizon": len(case.test),
            "seasons": case.seasons,
            "exog": None if case.exog is None else case.exog.tolist(),
        }
        key = hashlib.sha256(json.dumps(request).encode()).hexdigest()
        if key not in self.responses:
            self.responses[key] = self.send_request(**request)
            if self.store:
                with self.store.open("a") as file:
                    print(json.dumps([key, self.responses[key]]), file=file)
        return self.responses[key]
