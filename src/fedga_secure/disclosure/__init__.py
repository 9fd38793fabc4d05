"""What limits how much a sum can show of one person: the rule for small counts, and noise."""
