"""What every other part shares: errors, settings, seeds, files and the rules of privacy."""
