"""Where to spend the next hour of labelling: wrong labels, new rows, and traffic that has moved."""
