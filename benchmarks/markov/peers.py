"""The peers of the sequence models, each in its library's fastest idiom."""

import logging

import numpy as np


def _compute_log_likelihood(xp, kraus, representation, run_scan):
    """The forward pass in PyTorch or JAX, on Kraus operators or on real transfer matrices."""
    n_symbols, _, d, _ = kraus.shape
    identity = xp.eye(d, dtype=xp.float64)
    if representation == "Kraus":

        def apply_step(states, symbols):
            operators = kraus[symbols]
            states = (operators @ states[:, None] @ operators.conj().mT).sum(1)
            probabilities = xp.einsum("bii->b", states).real
            return states / probabilities[:, None, None], probabilities

        return xp.log(run_scan(apply_step, identity / d + 0j)).sum()

    pairs = xp.einsum("yaij,yalk->yjkil", kraus, kraus.conj())
    matrices = (pairs.real + xp.swapaxes(pairs.imag, 1, 2)).reshape(n_symbols, d * d, d * d)
    wide = xp.swapaxes(matrices, 0, 1).reshape(d * d, -1)
    trace = identity.reshape(-1)

    def apply_matrices(states, symbols):
        if d <= 2:
            states = (states[:, :, None] * matrices[symbols]).sum(1)
        else:  # one large product for all symbols beats copying a matrix for each sequence
            all_products = (states @ wide).reshape(len(states), n_symbols, -1)
            states = all_products[xp.arange(len(states)), symbols]
        probabilities = states @ trace
        return states / probabilities[:, None], probabilities

    return xp.log(run_scan(apply_matrices, trace / d)).sum()


def create_torch_gradient(kraus, codes, representation):
    import torch

    torch.set_num_threads(1)
    steps = torch.tensor(codes.T.copy())

    def run_scan(apply_step, state):
        states = state.expand(len(codes), *state.shape)
        probabilities = []
        for symbols in steps:
            states, probability = apply_step(states, symbols)
            probabilities.append(probability)
        return torch.stack(probabilities)

    def run_once():
        leaf = torch.tensor(kraus, requires_grad=True)
        value = _compute_log_likelihood(torch, leaf, representation, run_scan)
        value.backward()
        return value.item(), leaf.grad.resolve_conj().numpy() / 2

    return run_once


def _import_jax():
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    return jax


def create_jax_gradient(kraus, codes, representation):
    jax = _import_jax()
    xp = jax.numpy
    steps = jax.numpy.asarray(codes.T)

    @jax.jit
    @jax.value_and_grad
    def value_and_gradient(kraus, steps):
        def run_scan(apply_step, state):
            return jax.lax.scan(
                apply_step, xp.broadcast_to(state, (len(codes), *state.shape)), steps
            )[1]

        return _compute_log_likelihood(xp, kraus, representation, run_scan)

    def run_once():
        value, gradient = value_and_gradient(kraus, steps)
        return float(value), np.conj(gradient) / 2

    return run_once


def create_hmmlearn_step(chain, codes):
    """One E step and one M step, without the input checks of ``fit``."""
    from hmmlearn.hmm import CategoricalHMM

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    n, n_symbols = chain.emission.shape
    model = CategoricalHMM(n, n_features=n_symbols, implementation="scaling")
    column = codes.reshape(-1, 1)
    lengths = [codes.shape[1]] * len(codes)

    def run_once():
        model.startprob_, model.transmat_, model.emissionprob_ = (table.copy() for table in chain)
        statistics, log_likelihood = model._do_estep(column, lengths)
        model._do_mstep(statistics)
        return log_likelihood

    return run_once


def create_dynamax_step(chain, codes):
    """The step of ``fit_em``, compiled once."""
    jax = _import_jax()
    from dynamax.hidden_markov_model import CategoricalHMM

    n, n_symbols = chain.emission.shape
    model = CategoricalHMM(n, 1, n_symbols)
    parameters, properties = model.initialize(
        initial_probs=jax.numpy.asarray(chain.initial),
        transition_matrix=jax.numpy.asarray(chain.transition),
        emission_probs=jax.numpy.asarray(chain.emission[:, None]),
    )
    state = model.initialize_m_step_state(parameters, properties)
    emissions = codes[..., None]
    emissions = jax.numpy.asarray(emissions)

    @jax.jit
    def apply_step(parameters, emissions):
        statistics, values = jax.vmap(lambda sequence: model.e_step(parameters, sequence))(
            emissions
        )
        return model.m_step(parameters, properties, statistics, state)[0], values.sum()

    return lambda: float(jax.block_until_ready(apply_step(parameters, emissions))[1])


def convert_to_hmmlearn(model):
    from hmmlearn.hmm import CategoricalHMM

    n, n_symbols = model.emission_.shape
    peer = CategoricalHMM(n, n_features=n_symbols, implementation="scaling", random_state=0)
    peer.startprob_ = model.initial_state_
    peer.transmat_ = model.transition_
    peer.emissionprob_ = model.emission_
    return peer


def create_hmmlearn_fit(start, rows, n_iter):
    """From the parameters of a ketfit model, with its prior."""
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    priors = {
        f"{name}_prior": 1 + start.smoothing for name in ("startprob", "transmat", "emissionprob")
    }
    peer = convert_to_hmmlearn(start).set_params(n_iter=n_iter, init_params="", **priors)
    peer.monitor_.n_iter = n_iter
    peer.monitor_.tol = -np.inf
    column = rows.reshape(-1, 1)
    lengths = np.full(len(rows), rows.shape[1])
    initial_tables = peer.startprob_, peer.transmat_, peer.emissionprob_

    def run_once():
        peer.startprob_, peer.transmat_, peer.emissionprob_ = initial_tables
        return peer.fit(column, lengths)

    return run_once


def score_with_hmmlearn(peer, rows):
    return peer.score(rows.reshape(-1, 1), np.full(len(rows), rows.shape[1])) / rows.size


def _wrap_dynamax(model, compute_output):
    """``finish(inference, initial, transition, log-likelihoods)`` on a sequence, to be jitted."""
    xp = _import_jax().numpy
    from dynamax.hidden_markov_model import inference

    logs = xp.log(model.emission_.T)
    return lambda codes: compute_output(
        inference, model.initial_state_, model.transition_, logs[codes]
    )


def create_hmm_scorers(model, rows):
    """Each row's log-likelihood, of which hmmlearn gives only the sum."""
    jax = _import_jax()
    peer = convert_to_hmmlearn(model)
    score_sequence = _wrap_dynamax(
        model, lambda library, *arguments: library.hmm_filter(*arguments).marginal_loglik
    )
    jitted = jax.jit(jax.vmap(score_sequence))
    return {
        "hmmlearn": lambda: np.array([score_with_hmmlearn(peer, rows) * rows.size]),
        "dynamax": lambda: np.asarray(jitted(rows)),
    }


def create_hmm_state_peers(model, codes):
    """Return the peers of each ketfit method that infers the hidden state."""
    jax = _import_jax()
    peer = convert_to_hmmlearn(model)
    column = codes[:, None]

    def decode_path(library, initial, transition, logs):
        path = library.hmm_posterior_mode(initial, transition, logs)
        moves = jax.numpy.log(transition)[path[:-1], path[1:]].sum()
        emitted = logs[np.arange(len(path)), path].sum()
        return jax.numpy.log(initial)[path[0]] + moves + emitted, path

    def create_dynamax_peer(compute_output):
        jitted = jax.jit(_wrap_dynamax(model, compute_output))
        return {"dynamax": lambda: jax.block_until_ready(jitted(codes))}

    return {
        "filter": create_dynamax_peer(
            lambda library, *arguments: library.hmm_filter(*arguments).filtered_probs
        ),
        "smooth": create_dynamax_peer(
            lambda library, *arguments: library.hmm_smoother(*arguments).smoothed_probs
        )
        | {"hmmlearn": lambda: peer.predict_proba(column)},
        "decode": create_dynamax_peer(decode_path) | {"hmmlearn": lambda: peer.decode(column)},
    }


def compute_description_accuracy(x):
    return x if x > 0 else np.tanh(x / 8)


class JaxScan:
    """Any model's recursion on its transfer matrices, jitted, with NumPy arrays in and out."""

    def __init__(self, model):
        jax = _import_jax()
        xp = jax.numpy
        scan = jax.lax.scan
        initial, matrices, trace = map(xp.asarray, model.transfer_matrices())
        readout = (matrices @ trace).T

        def apply_step(state, symbol):
            moved = state @ matrices[symbol]
            probability = moved @ trace
            return moved / probability, (state, probability, moved / probability)

        def run_filter(codes):
            return scan(apply_step, initial, codes)

        def sample_step(state, uniform):
            symbol = (xp.cumsum(state @ readout)[:-1] < uniform).sum()
            return apply_step(state, symbol)[0], symbol

        def compute_states(codes, shape):
            real = run_filter(codes)[1][2].reshape(-1, *shape)
            return real * (0.5 + 0.5j) + real.mT * (0.5 - 0.5j)

        def compile_function(function, **options):
            jitted = jax.jit(function, **options)
            return lambda *arguments: np.asarray(jitted(*arguments))

        logarithms = jax.vmap(lambda codes: xp.log(run_filter(codes)[1][1]))
        self.log_probabilities = compile_function(logarithms)
        self.score_samples = compile_function(lambda rows: logarithms(rows).sum(axis=1))
        self.predict_proba = compile_function(lambda codes: run_filter(codes)[1][0] @ readout)
        self.predict = compile_function(
            lambda codes: (run_filter(codes)[1][0] @ readout).argmax(axis=1)
        )
        self.forecast = compile_function(lambda codes: run_filter(codes)[0][None] @ readout)
        self.filter = compile_function(compute_states, static_argnums=1)
        self._draw = compile_function(
            jax.vmap(lambda uniforms: scan(sample_step, initial, uniforms)[1])
        )

    def sample(self, n_steps, n_rows=1):
        return self._draw(np.random.default_rng(0).random((n_rows, n_steps))).tolist()


def compute_qutip_statistics(dot, time, counts):
    """The current, Fano factor, state and count distribution, the last with a counter register."""
    import qutip

    hamiltonian = qutip.Qobj(dot.hamiltonian)
    jumps = [(qutip.Qobj(jump.operator), jump.change) for jump in dot.jumps]
    generator = qutip.liouvillian(hamiltonian, [jump for jump, _ in jumps])
    currents = [sum(count * qutip.sprepost(jump, jump.dag()) for jump, count in jumps)]
    steady = qutip.steadystate(generator)
    current, noise = qutip.countstat_current_noise(
        generator, [], rhoss=steady, J_ops=currents, sparse=False
    )[:2]
    # QuTiP's formula takes each jump to add 1, so the square of a reverse jump is added explicitly.
    reverse_rate = sum(
        qutip.expect(jump.dag() * jump, steady) for jump, count in jumps if count < 0
    )
    fano = (np.ravel(noise)[0] + 2 * reverse_rate) / current[0]

    n = len(counts) + 4
    empty = qutip.fock_dm(len(dot.hamiltonian), 0)
    counted = [
        qutip.tensor(jump, qutip.Qobj(np.roll(np.eye(n), k, 0)).to("csr")) for jump, k in jumps
    ]
    start = qutip.tensor(empty, qutip.fock_dm(n, 0))
    options = {"atol": 1e-13, "rtol": 1e-12, "nsteps": 10**6}
    extended_hamiltonian = qutip.tensor(hamiltonian, qutip.qeye(n))
    end = qutip.mesolve(
        extended_hamiltonian, start, [0, time], counted, options=options
    ).final_state
    return current[0], fano, end.ptrace(0).full(), end.ptrace(1).diag().real[counts % n]
