"""A fitted reservoir with damping and dephasing, as loops over QuTiP's and dynamiqs's solvers.

Each loop maps inputs (steps, channels) to Z on each qubit at each node. The input is the amplitude
of qubit 0, or the coefficients of ``drive``.
"""

import numpy as np
from scipy.linalg import expm
lazy import dynamiqs
lazy import jax
lazy import qutip


def build_operators(reservoir):
    """Return H, the drives, the jump operators and the observables, as sparse QuTiP objects."""
    n = reservoir.n_qubits

    def embed_operator(operator):
        # QuTiP's last subsystem is the least significant, which is ketfit's qubit 0.
        return [qutip.expand_operator(operator, [2] * n, n - 1 - q).to("csr") for q in range(n)]

    def convert_matrix(matrix):
        return qutip.Qobj(matrix, dims=[[2] * n] * 2).to("csr")

    drives = [] if isinstance(reservoir.drive, str) else reservoir.drive
    jumps = embed_operator(np.sqrt(reservoir.damping) * qutip.destroy(2))
    jumps += embed_operator(np.sqrt(reservoir.dephasing / 2) * qutip.sigmaz())
    return (
        convert_matrix(reservoir.hamiltonian_matrix()),
        [convert_matrix(drive.to_matrix()) for drive in drives],
        jumps,
        embed_operator(qutip.sigmaz()),
    )


def inject_input(xp, rho, u):
    coherence = xp.sqrt(1 - u * u)
    memory = rho[::2, ::2] + rho[1::2, 1::2]
    qubit = xp.array([[1 + u, coherence], [coherence, 1 - u]]) / 2
    return (memory[:, None, :, None] * qubit[:, None, :]).reshape(rho.shape)


def build_initial_state(reservoir):
    return np.diag(np.eye(2**reservoir.n_qubits, dtype=complex)[0])


def list_times(reservoir):
    return np.linspace(0, reservoir.time, reservoir.virtual_nodes + 1)


def build_mesolve_loop(reservoir, options, tolerance):
    """One ``MESolver``, which ``mesolve`` wraps, serves all steps."""
    hamiltonian, drives, jumps, observables = build_operators(reservoir)
    options = options | {"rtol": tolerance, "atol": tolerance / 100, "store_final_state": True}
    times = list_times(reservoir)
    fixed_solver = qutip.MESolver(hamiltonian, jumps, options=options)
    is_matrix_form = options.get("matrix_form")
    # The superoperators of the drives are built once too.
    terms = [hamiltonian, *drives]
    if drives and not is_matrix_form:
        terms = [qutip.liouvillian(hamiltonian, jumps), *map(qutip.liouvillian, drives)]

    def compute_features(inputs):
        rho = build_initial_state(reservoir)
        solver = fixed_solver
        rows = []
        for step in inputs:
            if drives:
                total = terms[0] + sum(u * term for u, term in zip(step, terms[1:], strict=True))
                solver = qutip.MESolver(total, jumps if is_matrix_form else [], options=options)
            else:
                rho = inject_input(np, rho, step[0])
            result = solver.run(qutip.Qobj(rho, dims=hamiltonian.dims), times, e_ops=observables)
            rho = result.final_state.full()
            rows.append(np.real(result.expect)[:, 1:].T.ravel())
        return np.array(rows)

    return compute_features


def build_propagator_loop(reservoir):
    """The dense propagator of one node, applied by NumPy without QuTiP's overhead."""
    hamiltonian, _, jumps, observables = build_operators(reservoir)
    generator = qutip.liouvillian(hamiltonian, jumps).full()
    propagator = expm(generator * list_times(reservoir)[1])
    eigenvalues = np.array([z.diag() for z in observables])

    def compute_features(inputs):
        rho = build_initial_state(reservoir)
        rows = []
        for (u,) in inputs:
            vector = inject_input(np, rho, u).ravel("F")
            for _ in range(reservoir.virtual_nodes):
                vector = propagator @ vector
                rows.append(eigenvalues @ vector[:: len(rho) + 1].real)
            rho = vector.reshape(rho.shape, order="F")
        return np.reshape(rows, (len(inputs), -1))

    return compute_features


def build_dynamiqs_loop(reservoir, method_name, tolerance):
    """The whole series as one compiled ``scan``, with sparse operators."""
    dynamiqs.set_precision("double")
    dynamiqs.set_progress_meter(False)
    dims = (2,) * reservoir.n_qubits

    def convert_operator(operator):
        return dynamiqs.asqarray(operator.full(), dims=dims, layout=dynamiqs.dia)

    hamiltonian, *groups = build_operators(reservoir)
    hamiltonian = convert_operator(hamiltonian)
    drives, jumps, observables = (list(map(convert_operator, group)) for group in groups)
    method = getattr(dynamiqs.method, method_name)(rtol=tolerance, atol=tolerance / 100)

    def run_step(rho, step):
        total = sum((step[c] * drive for c, drive in enumerate(drives)), hamiltonian)
        rho = rho if drives else inject_input(jax.numpy, rho, step[0])
        result = dynamiqs.mesolve(
            total,
            jumps,
            dynamiqs.asqarray(rho, dims=dims),
            list_times(reservoir),
            exp_ops=observables,
            method=method,
            save_states=False,
        )
        return result.final_state.to_jax(), result.expects.real[:, 1:].T.ravel()

    run_series = jax.jit(
        lambda inputs: jax.lax.scan(run_step, build_initial_state(reservoir), inputs)
    )
    return lambda inputs: np.asarray(run_series(inputs)[1])
