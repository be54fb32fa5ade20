"""From scores to results: runs, their records and their reports."""
