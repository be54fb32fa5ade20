"""Fitting the person detector to one site's cameras (push paper, section III-F1)."""
