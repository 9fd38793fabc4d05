"""The masked sum: sites add up values so that only the total of a group can be opened."""
