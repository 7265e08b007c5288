"""A sampler for tests that need the same shots from every call."""

from qiskit.primitives import StatevectorSampler


class RepeatingSampler(StatevectorSampler):
    """``Device`` varies a sampler's seed between jobs, and cannot see this one."""

    def run(self, pubs):
        return StatevectorSampler(seed=0).run(pubs)
