"""From typed columns to what a learner is given: one featurizer for each kind of column."""
