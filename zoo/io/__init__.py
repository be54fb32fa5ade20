"""Stored formats and output directories."""
