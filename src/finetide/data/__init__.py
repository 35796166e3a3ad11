"""From a user's files to checked and split rows, and answers back out."""
