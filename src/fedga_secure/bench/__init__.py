"""What encryption will cost, measured on this machine."""
