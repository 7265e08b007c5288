"""Infrastructure that every package uses: arrays, validation, threads, memory and JIT."""
