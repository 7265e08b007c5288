# /// script
# requires-python = "==3.14.*"
# dependencies = ["mps-to-circuit==0.1.2", "qiskit-addon-aqc-tensor[quimb-jax]==0.3.1"]
# ///
"""Run mps-to-circuit and AQC-Tensor, whose Quimb backend needs Python 3.14 or earlier.

Each line of standard input is a JSON request, and each line of standard output is its response.
"""

import json
import sys
import time
from itertools import count

import jax
import numpy as np
import quimb.tensor as qtn
from mps_to_circuit import mps_to_circuit
from qiskit import transpile
from qiskit.quantum_info import Statevector
from qiskit_addon_aqc_tensor import generate_ansatz_from_circuit
from qiskit_addon_aqc_tensor.objective import MaximizeStateFidelity
from qiskit_addon_aqc_tensor.simulation.quimb import QuimbSimulator
from scipy.optimize import minimize
from scipy.special import rel_entr

jax.config.update("jax_enable_x64", True)


def list_chains(qubits):
    """Return orders of the qubits: as they are or with the leading bits adjacent, both ways."""
    chains = [list(range(sum(qubits)))]
    if len(qubits) == 2:
        chains.append([*range(qubits[0]), *reversed(range(qubits[0], sum(qubits)))])
    return chains + [chain[::-1] for chain in chains]


def reorder_amplitudes(amplitudes, chain):
    """Return the tensor whose axis i is qubit ``chain[i]``."""
    return amplitudes.reshape([2] * len(chain)).T.transpose(chain)


def evaluate_circuit(circuit, tensor):
    compiled = transpile(circuit, basis_gates=["u", "cx"], optimization_level=3, seed_transpiler=0)
    state = Statevector(compiled).data
    amplitudes = tensor.T.ravel()
    return {
        "gates": compiled.count_ops().get("cx", 0),
        "kl": rel_entr(amplitudes**2, np.abs(state) ** 2).sum(),
        "infidelity": 1 - abs(amplitudes @ state) ** 2,
    }


def build_layers(tensor, n_layers):
    mps = qtn.MatrixProductState.from_dense(tensor, cutoff=1e-20)
    mps.permute_arrays("lrp")
    circuit = mps_to_circuit(mps.arrays, method="approximate", num_layers=n_layers, cutoff=1e-20)
    return circuit, mps


def run_mps_to_circuit(tensors, budget):
    """Return the lowest KL of any chain and number of layers within the budget."""
    build_layers(tensors[0], 2)  # compiles Quimb's kernels
    results = []
    for tensor in tensors:
        for n_layers in count(1):
            start_time = time.process_time()
            circuit = build_layers(tensor, n_layers)[0]
            seconds = time.process_time() - start_time
            result = evaluate_circuit(circuit, tensor) | {"seconds": seconds}
            if result["gates"] > budget:
                break
            results.append(result)
    return min(results, key=lambda result: result["kl"])


def run_aqc_tensor(tensors, budget, max_seconds):
    """Optimize general two-qubit blocks, from the chain whose layers have the highest fidelity."""
    n_layers = budget // (3 * (tensors[0].ndim - 1))
    tensor = min(
        tensors, key=lambda t: evaluate_circuit(build_layers(t, n_layers)[0], t)["infidelity"]
    )
    start_time = time.process_time()
    circuit, mps = build_layers(tensor, n_layers)
    ansatz, parameters = generate_ansatz_from_circuit(circuit, qubits_initially_zero=True)
    settings = QuimbSimulator(qtn.CircuitMPS, autodiff_backend="jax")
    objective = MaximizeStateFidelity(mps, ansatz, settings)
    objective.loss_function(np.array(parameters))
    compiled_time = time.process_time()

    def check_timeout(_):
        if time.process_time() - compiled_time > max_seconds:
            raise StopIteration

    options = {"maxiter": 10**6, "maxfun": 10**6, "maxcor": 50, "ftol": 1e-15, "gtol": 1e-9}
    optimum = minimize(
        objective.loss_function,
        parameters,
        method="L-BFGS-B",
        jac=True,
        callback=check_timeout,
        options=options,
    )
    times = {
        "seconds": time.process_time() - compiled_time,
        "setup": compiled_time - start_time,
        "converged": optimum.status == 0,
    }
    return evaluate_circuit(ansatz.assign_parameters(optimum.x), tensor) | times


def run_peers(target, qubits, budget, max_seconds):
    tensors = [reorder_amplitudes(np.sqrt(target), chain) for chain in list_chains(qubits)]
    return {
        "mps-to-circuit": run_mps_to_circuit(tensors, budget),
        "AQC-Tensor": run_aqc_tensor(tensors, budget, max_seconds),
    }


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(run_peers(**json.loads(line))), flush=True)
