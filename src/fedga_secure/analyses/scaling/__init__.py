"""The scale of each column of numbers over all sites, from exact or noisy counts of people."""
