"""Getting trials trained.

The `Dispatcher` groups trials into jobs, and hands them to an `Executor`'s workers in units of a few seconds.
It stores what comes back in the `RunFolder`. Nothing here knows about folds or selection rules.
"""
