"""From a user's files to checked, split and tokenized rows."""
