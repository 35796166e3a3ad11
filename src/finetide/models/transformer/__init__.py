"""Loading a transformer and running it fast, with no more libraries than `training` needs."""
