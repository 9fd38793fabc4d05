"""What a run shows: summaries and self-contained HTML pages."""
