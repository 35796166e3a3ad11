"""Listing and fetching a source's files."""
