"""Classify handwritten digits with quantum neurons, and run one of them as a circuit."""

from qiskit.primitives import StatevectorSampler
from sklearn.datasets import load_digits

from ketfit.neuron import compare
from ketfit.report.terminal import print_comparison

X, y = load_digits(return_X_y=True)
result = compare(X, y, "classification", shots=1000, random_state=0)
print_comparison(result.comparison)

neuron = result.model.neurons()[0][0]
x = result.model.scale_inputs(X[:1])[0]
job = StatevectorSampler(seed=0).run([neuron.to_qiskit(x, measure=True)], shots=1000)
measured = neuron.decode(job.result()[0].data.meas.get_counts())
print(f"The first neuron on the first digit: {neuron(x):.3f}, and {measured:.3f} from 1,000 shots.")
