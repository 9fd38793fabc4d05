"""What a site does and refuses. It trusts only its own settings, roster and journal."""
