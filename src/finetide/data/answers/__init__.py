"""The labelling page's answers: their record, and the file that is a view of it."""
