"""What a study found: its summary, with the estimates and diagnostics in it."""
