"""Triton kernels. Import them only on a GPU: CPU builds of torch come without Triton."""

# The digest's constants, which this package's kernel and its twin in torch share. Stored baselines depend on them.
BLOCK_WORDS = 8192
WORD_FACTOR = 0x2545F491
BLOCK_FACTOR = 0x2545F4914F6CDD1D
