"""Looking at a machine, at a source's tokens, or at a model on any labelled file."""
