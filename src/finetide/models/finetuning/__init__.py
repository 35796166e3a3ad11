"""Fine-tuning. Its loop needs only torch, transformers, accelerate, pyarrow, numpy and scipy."""
