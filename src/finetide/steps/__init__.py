"""The pipeline's steps: each says what its result depends on and how to build it."""
