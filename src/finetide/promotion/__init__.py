"""The gate, which decides whether a new version becomes the champion."""
