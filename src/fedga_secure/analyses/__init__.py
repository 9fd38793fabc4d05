"""Statistics over all sites, written as generators of sums. `sums.py` says how."""
