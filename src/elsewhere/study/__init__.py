"""A comparison of methods, from its options to its results.

Each part imports only those below it:

- `runner.py` and `final_model.py` take a study from start to finish.
- `results/` turns the records of the trials into scores, estimates and a summary.
- `search/` plans the trials, and chooses among them.
- `design/` has the options, and says which rows train and test.
- `execution/` trains trials and stores them. It knows nothing of folds or selection rules.
"""
