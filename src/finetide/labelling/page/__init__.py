"""The labelling page: its rows, the model that learns as answers come, and its routes."""
