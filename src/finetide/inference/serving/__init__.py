"""Answering over HTTP with whichever version is the champion."""
