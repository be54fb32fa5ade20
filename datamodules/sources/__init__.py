"""Where labelled clips come from, and how they are split."""
