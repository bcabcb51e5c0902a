"""Operations with a Triton kernel for NVIDIA GPUs and a pure-JAX form for everything else."""
