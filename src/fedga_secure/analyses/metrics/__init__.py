"""From predictions to results, by way of sums, so that sites can be judged apart or together."""
