import os

# Tests run small products, on which idle BLAS threads only spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")
