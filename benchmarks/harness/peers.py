"""Peers that may not run in the installed environment."""

import sys


def create_available_peers(factories):
    """Call each factory, and return the results by name. A peer that cannot load is reported.

    On Python 3.15, Lightning has no binary, and PennyLane calls a function that JAX has removed.
    """
    peers = {}
    for name, create_peer in factories.items():
        try:
            peers[name] = create_peer()
        except (ImportError, AttributeError) as error:
            print(f"{name} is not measured, so the gain excludes it: {error}", file=sys.stderr)
    return peers
