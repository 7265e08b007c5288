"""``python -m benchmarks.reservoir.feature_map [speed] [accuracy]``, on one thread."""

import sys

from threadpoolctl import threadpool_limits

from benchmarks.reservoir.feature_map.accuracy import report_accuracy
from benchmarks.reservoir.feature_map.speed import report_speed

if __name__ == "__main__":
    with threadpool_limits(1):
        for report in sys.argv[1:] or ("speed", "accuracy"):
            {"speed": report_speed, "accuracy": report_accuracy}[report]()
