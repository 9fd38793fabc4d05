"""What the server asks and computes. It holds no secret key and never imports torch."""
