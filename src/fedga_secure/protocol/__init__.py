"""The two sides of a run, `server/` and `site/`. They trade signed bytes by any transport."""
