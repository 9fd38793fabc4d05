"""Reading what earlier releases stored: one file for each form."""
