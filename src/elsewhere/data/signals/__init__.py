"""Reads recordings: files of sound, EDF and `.ts`, tables with a row for each sample, and arrays.

Every source becomes `Stretches` of `Track`s, which `cutting.py` turns into the rows of a lazy `Recordings`.
"""
