"""Where step outputs are kept, each under a key made from what it depends on."""
