"""Loading a transformer and running it fast, with no more libraries than fine-tuning needs."""
