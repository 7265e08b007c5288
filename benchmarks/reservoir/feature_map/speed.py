"""``QuantumFeatureMap`` beside the same evolution in SciPy."""

from functools import partial

import numpy as np
from qiskit.quantum_info import SparsePauliOp
from scipy.linalg import eigh
from scipy.sparse import csr_array, diags_array, eye_array, kron
from scipy.sparse.linalg import expm_multiply
from sklearn.base import clone
from sklearn.datasets import load_digits

from benchmarks.harness.timing import measure_best_times
from ketfit import QuantumFeatureMap
from ketfit.experiments import santa_fe
from ketfit.experiments.laser import load_laser


def describe_model(model):
    """Return the sparse H, and for each outcome the bits and the values of the Z strings."""
    terms = SparsePauliOp.from_list(model.hamiltonians_[0])
    bits = np.arange(2**model.n_qubits)[:, None] >> np.arange(model.n_qubits) & 1
    masks = np.array([[letter == "Z" for letter in label[::-1]] for label in model.observables_])
    return csr_array(terms.to_matrix(sparse=True).real), bits, (-1.0) ** (bits @ masks.T)


def project_rows(model, X):
    scaled = (X.reshape(len(X), -1) - model.mean_) / model.scale_
    return scaled if model.components_ is None else scaled @ model.components_.T


def run_expm_multiply(model, X, block_size):
    """Evolve by local detuning over all times at once, with rows in block-diagonal matrices."""
    H, bits, values = describe_model(model)
    diagonals = -model.drive_strength * project_rows(model, X) @ bits.T
    features = []
    for block in np.split(diagonals, range(block_size, len(X), block_size)):
        generator = -1j * (kron(eye_array(len(block)), H) + diags_array(block.ravel())).tocsr()
        start = np.tile(np.eye(1, H.shape[0])[0], len(block))
        states = expm_multiply(generator, start, 0, model.time, model.virtual_nodes + 1)[1:]
        probabilities = np.abs(states.reshape(len(states), len(block), -1)) ** 2
        features.append((probabilities @ values).swapaxes(0, 1).reshape(len(block), -1))
    return np.vstack(features)


def _list_times(model):
    return model.time * np.arange(1, model.virtual_nodes + 1) / model.virtual_nodes


def run_eigh_per_row(model, X):
    H, bits, values = describe_model(model)
    dense = H.toarray()
    features = []
    for diagonal in -model.drive_strength * project_rows(model, X) @ bits.T:
        energies, vectors = eigh(dense + np.diag(diagonal), driver="evd")
        phases = np.outer(_list_times(model), energies)
        parts = [(function(phases) * vectors[0]) @ vectors.T for function in (np.cos, np.sin)]
        features.append(((parts[0] ** 2 + parts[1] ** 2) @ values).ravel())
    return np.array(features)


def run_dense_propagators(model, X):
    """The angle encoding: diagonalize H once, and multiply all states by each propagator."""
    H, _, values = describe_model(model)
    energies, vectors = eigh(H.toarray(), driver="evd")
    states = np.ones((len(X), 1))
    for angles in np.pi / 4 * (1 - project_rows(model, X).T):
        states = np.hstack([np.cos(angles)[:, None] * states, np.sin(angles)[:, None] * states])
    features = []
    for phases in np.outer(_list_times(model), energies):
        parts = [
            states @ ((vectors * function(phases)) @ vectors.T) for function in (np.cos, np.sin)
        ]
        features.append((parts[0] ** 2 + parts[1] ** 2) @ values)
    return np.hstack(features)


def compare_speed(title, model, X, peers):
    """Each peer has a number of rows to time. Rows are independent, so that time is scaled up."""
    expected = model.fit_transform(X)
    errors = {}

    def run_peer(name):
        peer, n_rows = peers[name]
        errors[name] = np.abs(peer(model, X[:n_rows]) - expected[:n_rows]).max()
        assert errors[name] < 1e-8, errors

    calls = [partial(run_peer, name) for name in peers]
    seconds, *peer_seconds = measure_best_times(
        lambda: clone(model).fit_transform(X), *calls, rounds=3
    )
    print(f"{title}: {len(X):,} rows in {seconds:.3g} s, set-up included")
    for (name, (_, n_rows)), peer_time in zip(peers.items(), peer_seconds, strict=True):
        total = peer_time * len(X) / n_rows
        print(f"  {name}: {total:.3g} s, {total / seconds:.1f}x; equal to {errors[name]:.0e}")


def report_speed():
    laser = load_laser()
    windows = santa_fe.cut_windows(santa_fe.simulate_laser() if laser is None else laser).inputs
    peers = {
        f"expm_multiply, {size} row(s) at once": (
            partial(run_expm_multiply, block_size=size),
            max(size, 4),
        )
        for size in (1, 4, 16)
    }
    peers["eigh"] = (run_eigh_per_row, 2)
    title = "QuEra's set-up" + (", simulated laser" if laser is None else "")
    compare_speed(title, santa_fe.create_rydberg_chain(), windows, peers)
    images = load_digits().images
    for n_qubits in (8, 10):
        model = QuantumFeatureMap(n_qubits, random_state=0)
        peers = {"eigh once": (run_dense_propagators, len(images))}
        compare_speed(f"digits, {n_qubits} qubits", model, images, peers)
