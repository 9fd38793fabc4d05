"""Training and scoring with torch."""
