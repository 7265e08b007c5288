"""Score the default forecaster on series that its defaults were not chosen on.

    python -m benchmarks.reservoir.forecasting [SECTION ...] [--split test] [--store FILE]

statsforecast has no build for Python 3.15, so uv runs it on Python 3.14 unless --peer-python is
given. It takes about 20 minutes on the test split.
"""

import argparse
import warnings
from pathlib import Path

from benchmarks.reservoir.forecasting import accuracy, chaos, robustness, speed
from benchmarks.reservoir.forecasting.catalogue import SPLITS
from benchmarks.reservoir.forecasting.peers import Peers
from benchmarks.reservoir.forecasting.published import score_published_series

SECTIONS = {
    "published": lambda options, peers: score_published_series(),
    "accuracy": lambda options, peers: accuracy.score_groups(options.split, options.group, peers),
    "named": lambda options, peers: accuracy.score_named_series(peers),
    "index": lambda options, peers: accuracy.score_index_coverage(options.split),
    "robustness": lambda options, peers: robustness.count_runaways(options.split),
    "chaos": lambda options, peers: chaos.score_lorenz(options.split),
    "speed": lambda options, peers: speed.time_panel(options.split, peers),
    "intervals": lambda options, peers: speed.time_intervals(options.steps),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=SECTIONS, help="default: all")
    parser.add_argument("--split", choices=SPLITS, default="test")
    parser.add_argument("--group", action="append", help="score only this group; repeatable")
    parser.add_argument("--store", type=Path, help="a file that keeps the peers' forecasts")
    parser.add_argument("--peer-python", help="an interpreter that has statsforecast")
    parser.add_argument(
        "--steps", type=int, nargs="+", default=[1000, 100_000], help="of the timed intervals"
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    with Peers(options.peer_python, options.store) as peers:
        for section in options.sections or SECTIONS:
            SECTIONS[section](options, peers)


if __name__ == "__main__":
    main()
