"""What follows from a `Fit`: errors, tests, predictions, replicates and profiles."""
