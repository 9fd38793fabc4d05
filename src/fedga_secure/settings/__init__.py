"""What the parties to a run agree on, validated once and immutable afterwards."""
