"""The trials that a study plans, and the rules that choose among them."""
