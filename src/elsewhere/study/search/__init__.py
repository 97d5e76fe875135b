"""The candidates of a study, and the rules that choose among them."""
