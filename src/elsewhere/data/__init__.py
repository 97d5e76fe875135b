"""Examples with domains: how they are read, split and preprocessed."""
