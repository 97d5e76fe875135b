"""The sources of recordings: files of sound or EDF, `.ts` files, tables that name files, and long tables."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError, listing
from elsewhere.core.phrasing import option
from elsewhere.core.progress import bar
from elsewhere.core.types import Array
from elsewhere.data.images.folders import ANY_LAYOUT, CLASS, DOMAIN, FILE, is_image, labelled_files, walk
from elsewhere.data.images.photos import locate
from elsewhere.data.row_source import ReadOptions, RowSource, warn_of
from elsewhere.data.schema import Schema
from elsewhere.data.signals.cutting import END, START, Stretches
from elsewhere.data.signals.long_tables import LongTable, clock_in, ids_in
from elsewhere.data.signals.recording_source import RecordingSource, among
from elsewhere.data.signals.recordings import Clip, Span
from elsewhere.data.signals.tracks import TRACK_ENDINGS, EdfTrack, Spool, Track, open_track
from elsewhere.data.signals.ts_files import TS_ENDING, cases_in
from elsewhere.data.tables.columnar import named_rows
from elsewhere.data.tables.dialect import (
    Dialect,
    Part,
    find_column,
    find_columns,
    marks_by_column,
    split_names,
)
from elsewhere.data.tables.formats import SUFFIXES
from elsewhere.data.tables.kinds import NUMBER
from elsewhere.data.tables.reader import Reader
from elsewhere.data.tables.table import Table, without_splits
from elsewhere.targets import CLASSIFICATION

ANNOTATION = "annotation"  # the target of EDF files that carry their own labels
OF_FILES = {"task", "positive", "levels", "window"}
OF_TABLES = {
    *(*OF_FILES, "target", "domain", "group", "time", "event", "horizon", "exposure", "weight", "signal"),
    *("drop", "na", "decimal", "dates", "encoding", "columns", "sheet"),
}
STARTS, ENDS, DURATIONS = (START, "onset"), (END, "stop", "offset"), ("duration",)  # of a listed stretch
FEWEST_MEASURES = 5  # beside the names of files that are not there, this many columns are a table of features
MANY_FILES = 500


class RecordingFiles(RecordingSource):
    """Reads WAV, FLAC and EDF files, labelled by their folders or by their own annotations."""

    called, takes = "files of recordings", {*OF_FILES, "signal", "target"}

    def matches(self) -> bool:
        """Return whether the paths are such files, or folders that hold more of them than of other data."""
        if self.options.target == ANNOTATION:
            return bool(files_in(self.paths, TRACK_ENDINGS))
        return holds_mostly(self, TRACK_ENDINGS)

    def stretches(self, labelled: bool) -> tuple[Stretches, ReadOptions]:
        """Return a stretch for each file, or for each annotation."""
        files, target = files_in(self.paths, TRACK_ENDINGS), self.options.target
        if target not in (None, CLASS, ANNOTATION):
            raise InputError(
                f"The label of these files is their {CLASS} folder or {ANNOTATION}, and not {target!r}. "
                "For a table of labels, give the table, with a column that names each row's file."
            )
        tracks = tracks_of(files, self.options.progress and not self.schema)
        if not labelled:
            return self._labelled(pd.DataFrame({FILE: files}), tracks, CLASS, [])
        if target is None and self.schema:
            target = ANNOTATION if self.schema.target == ANNOTATION else None
        edfs = [track for track in tracks.values() if isinstance(track, EdfTrack)]
        annotated = {track.name: track.annotations() for track in edfs if target != CLASS}
        is_annotated = len({text for own in annotated.values() for *_, text in own}) > (not self.schema)
        if target == ANNOTATION or (is_annotated and not self._has_classes):
            return self._by_annotations(tracks, annotated)
        if is_annotated and not self.schema:
            raise InputError(
                "These files have annotations, and also lie in folders of classes. Say which is the label, "
                f"with {option('target', ANNOTATION)} or {option('target', CLASS)}."
            )
        if self._in_folders is None:
            if self.schema:  # a model may adapt to files that have no labels
                return self._labelled(pd.DataFrame({FILE: files, DOMAIN: self.name, CLASS: None}), tracks)
            raise InputError(
                f"The recordings in {self.name} have no labels{', not even annotations' if edfs else ''}. "
                f"{ANY_LAYOUT.format('recording')} Or give a table with each file's name and label."
            )
        table, notes = self._in_folders
        return self._labelled(table, tracks, CLASS, notes)

    @cached_property
    def _in_folders(self) -> tuple[pd.DataFrame, list[str]] | None:
        """Return the files with their domains and classes, and notes, or None if they lie in no folders."""
        depths = [len(parts) for path in self.paths if path.is_dir() for parts in walk(path)]
        if max(depths, default=0) < 2 or not all(path.is_dir() for path in self.paths):
            return None
        return labelled_files(self.paths, "recording", TRACK_ENDINGS)

    @property
    def _has_classes(self) -> bool:
        """Return whether the inner folders are classes, which shows in their recurring in several domains."""
        if self._in_folders is None:
            return False
        table, _ = self._in_folders
        return bool(self.schema) or bool(table.groupby(CLASS)[DOMAIN].nunique().max() > 1)

    def _by_annotations(
        self, tracks: dict[str, Track | str], annotated: dict[str, list[tuple[float, float, str]]]
    ) -> tuple[Stretches, ReadOptions]:
        """Return a stretch for each annotation that lasts. A file with none is a stretch with no label."""
        domains = dict(zip(tracks, self._domains(list(tracks)), strict=True))
        rows = [
            (file, domains[file], *each)
            for file in tracks
            for each in annotated.get(file) or [(np.nan, np.nan, None)]
        ]
        table = pd.DataFrame(rows, columns=[FILE, DOMAIN, START, END, ANNOTATION])
        return self._labelled(table, tracks, ANNOTATION)

    def _domains(self, files: list[str]) -> list[str]:
        """Return each file's domain: the first folder in which the files differ, or else the file's name."""
        root = os.path.commonpath([Path(file).absolute().parent for file in files])
        steps = [Path(file).absolute().relative_to(root).parts for file in files]
        if all(len(parts) > 1 for parts in steps):
            return [parts[0] for parts in steps]
        is_one_site = self.schema and len(self.paths) == 1 and self.paths[0].is_dir()
        return [self.name] * len(files) if is_one_site else domains_of(files)

    def _labelled(
        self,
        cells: pd.DataFrame,
        tracks: dict[str, Track | str],
        target: str = CLASS,
        notes: Sequence[str] = (),
    ) -> tuple[Stretches, ReadOptions]:
        """Return the stretches of a frame of files, and the options that name its columns."""
        times = cells.reindex(columns=[START, END]).to_numpy(float)
        clips = [clip_of(tracks[file], *own) for file, own in zip(cells[FILE], times, strict=True)]
        table = Table.of(cells.filter([DOMAIN, target]).reindex(cells.index), Dialect())
        stretches = Stretches(table, clips, pd.factorize(cells[FILE])[0], cells[[FILE]], notes=notes)
        return stretches, as_labels(self.options, target, are_classes=True)


class TsFiles(RecordingSource):
    """Reads `.ts` files. Each is a domain, such as a published training part or test part."""

    called, takes = ".ts files", {*OF_FILES, "encoding"}

    def matches(self) -> bool:
        """Return whether the paths are such files, or folders that hold them."""
        return holds_mostly(self, (TS_ENDING,))

    def stretches(self, labelled: bool) -> tuple[Stretches, ReadOptions]:
        """Return a stretch for each case."""
        files, spool, rows, clips, are_classes = files_in(self.paths, (TS_ENDING,)), Spool(), [], [], True
        for file, domain in zip(files, domains_of(files), strict=True):
            for number, case in enumerate(cases_in(Path(file), self.options.encoding), 1):
                rows.append((file, number, domain, case.label))
                clips.append(spooled(spool, f"Case {number:,} of {file}", case.samples))
                are_classes = case.is_class
        if not rows:
            raise InputError(f"There are no cases in {self.name}.")
        target = CLASS if are_classes else "target"
        cells = pd.DataFrame(rows, columns=[FILE, "case", DOMAIN, target])
        table, names = Table.of(cells[[DOMAIN, target]], Dialect()), cells[[FILE, "case"]]
        stretches = Stretches(table, clips, np.arange(len(rows)), names, are_rows=True, notes=spool.notes)
        return stretches, as_labels(self.options, target, are_classes)


@dataclass(frozen=True)
class RecordingTables(RecordingSource):
    """Reads a table with a row for each sample, or one that names a file of sound or EDF in each row.

    Attributes:
        table: the table, if it was read already and turned out to name recordings.
    """

    called, takes, is_table = "a table of recordings", OF_TABLES, True

    table: Table | None = None

    def matches(self) -> bool:
        """Return whether the source is a table, and the user or the model expects recordings."""
        expects = self.options.signal or (self.schema and self.schema.sampling)
        return bool(expects) and bool(self.paths or self._frame is not None)

    def stretches(self, labelled: bool) -> tuple[Stretches, ReadOptions]:
        """Return a stretch for each row that names a file, or for each run of samples with one label."""
        blocks = iter([self.table]) if self.table else self._blocks()
        first, sampling = next(blocks), self.sampling
        channels = sampling.channels if sampling else split_names(self.options.signal, first.names)
        own = among(first, channels)
        is_long = own and not _names_a_track(first.column(own[0]).iloc[0])
        named = [sampling.files] if sampling else channels
        files = None if is_long else column_of_files(first, self.options, named)
        if files is None:
            return self._of_samples(first, blocks, channels, labelled)
        whole = first if next(blocks, None) is None else Table.read(self.paths, self._dialect)
        options = replace(self.options, signal=()) if own == [files] else self.options
        return self._of_files(whole, files), options

    def _of_files(self, table: Table, column: str) -> Stretches:
        """Return each row's file, or the part of it from the row's start to its end."""
        files, times = locate(table.column(column), table.origins), _times_in(table)
        tracks = tracks_of(files, self.options.progress and not self.schema)
        clips = [clip_of(tracks[file], *own) for file, own in zip(files, times, strict=True)]
        names = pd.DataFrame({FILE: files})
        if not np.isnan(times).all():
            names[[START, END]] = times
        notes = [] if self.schema else [f"The inputs are the recordings in {column!r}, and no other column."]
        recording = pd.factorize(names[FILE])[0]
        return Stretches(table, clips, recording, names, True, [*table.notes, *notes], {"files": column})

    def _of_samples(
        self, first: Table, blocks: Iterator[Table], channels: Sequence[str], labelled: bool
    ) -> tuple[Stretches, ReadOptions]:
        """Return the stretches of a table of samples, whose ID and clock `group` and `time` may name."""
        options, schema, sampling = self.options, self.schema, self.sampling
        outcome = [options.target, options.event]
        if schema and sampling:
            if len(found := among(first, channels)) < len(channels):
                absent = [name for name in channels if not among(first, [name])]
                raise InputError(
                    f"{self.name} lacks the channels {listing(absent)}, and names no files of recordings. "
                    f"Its columns are: {listing(first.names)}."
                )
            outcome = [options.target or schema.target, schema.event]
            named = [schema.domain, options.domain, *sampling.ids]
            time, finds_time = next(iter(among(first, [sampling.time])), None), bool(sampling.rate)
            if absent := [name for name in sampling.ids if not among(first, [name])]:
                warn_of([f"{self.name} lacks {listing(absent)}, by which training told recordings apart."])
        else:
            found, finds_time = find_columns(options.signal, first.names), True
            schema = Schema(marks=marks_by_column(options.na, first.names))
            named = [find_column(name, first.names) for name in (options.domain, options.group) if name]
            time = options.time and find_column(options.time, first.names)
            if clash := [name for name in among(first, [*outcome, *named, time]) if name in found]:
                raise InputError(f"{listing(clash)} cannot be a channel and also have another role.")
        dropped = find_columns(options.drop, first.names)
        others = [
            name for name in first.names if name not in (*found, *dropped, *among(first, outcome), time)
        ]
        ids = among(first, [*named, *(ids_in(first, others) if options.finds_groups else ())])
        if time is None and finds_time and options.finds_time:
            time = clock_in(first, [name for name in others if name not in ids], ids)
        long_table = LongTable(found, among(first, outcome if labelled else []), ids, time, schema.marks_of)
        stretches = long_table.stretches(chain([first], blocks))

        own = tuple(name for name in ids if name not in among(first, [options.domain]))
        told = [f"Recordings are told apart by: {listing(own)}."] * bool(own) + [f"Time: {time}."] * bool(
            time
        )
        notes = [*([] if sampling else told), *stretches.notes]
        stretches = replace(stretches, notes=notes, columns={"ids": own, "time": time})
        group = None if options.group == options.domain else options.group
        return stretches, replace(options, time=None, finds_time=False, group=group)

    def _blocks(self) -> Iterator[Table]:
        if self._frame is not None:
            return iter([Table.of(self._frame, self.options.dialect)])
        return Table.blocks(self.paths, self._dialect)

    @property
    def _dialect(self) -> Dialect:
        return replace(self.options.dialect, as_written=None) if self.schema else self.options.dialect

    @cached_property
    def _frame(self) -> pd.DataFrame | None:
        return None if self.paths else named_rows(self.source)


def column_of_files(table: Table, options: ReadOptions, named: Sequence[str | None] = ()) -> str | None:
    """Return the column in which most cells name a recording, if there is one. A `named` one comes first."""
    roles = among(table, [options.target, options.domain, *split_names(options.drop, table.names)])
    inputs = [name for name in table.names if name not in roles]
    sample = table.file_names(inputs).select_dtypes(exclude="number")
    found = [name for name in sample if 2 * sum(map(_names_a_track, sample[name])) > len(sample)]
    found = [name for name in among(table, named) if name in found] or found
    if len(found) > 1:
        raise InputError(
            f"Several columns name recordings: {listing(found)}. Choose with {option('signal')}."
        )
    if not found:
        return None
    files = locate(table.column(found[0])[:MANY_FILES], table.origins[:MANY_FILES])
    if any(map(os.path.exists, files)):
        return str(found[0])
    if len(inputs) > FEWEST_MEASURES and not named:
        return None
    raise InputError(
        f"Column {found[0]!r} names recordings, but none is there, such as {files[0]}. Give paths from the "
        f"table's folder, or use {option('drop', found[0])} to learn from the other columns."
    )


def files_in(paths: Sequence[Path], endings: tuple[str, ...]) -> list[str]:
    """Return the named files, and the files at any depth of the named folders, that have these endings."""
    inside = ([path.joinpath(*parts) for parts in walk(path)] if path.is_dir() else [path] for path in paths)
    return [str(file) for file in chain(*inside) if file.name.lower().endswith(endings)]


def holds_mostly(source: RowSource, endings: tuple[str, ...]) -> bool:
    """Return whether every path of a source is a file with these endings, or a folder of such files.

    A folder that also has a table is read as that table, if the user or the model names columns.
    """

    def holds(path: Path) -> bool:
        if not path.is_dir():
            return path.name.lower().endswith(endings)
        names = [parts[-1].lower() for parts in walk(path)]
        if source.expects_a_table and any(Path(name).suffix in SUFFIXES for name in names):
            return False
        return sum(name.endswith(endings) for name in names) > sum(map(is_image, names)) / 2

    return bool(source.paths) and all(map(holds, source.paths))


def domains_of(files: Sequence[str]) -> list[str]:
    """Return the domain that each file stands for, named as a table's file would be."""
    table = Table([Part(pd.DataFrame({FILE: [file]}), Path(file)) for file in files], Dialect())
    if len(set(table.files)) < len(files):
        raise InputError("The same file is given twice.")
    return without_splits(table.files)[0].tolist()


def as_labels(options: ReadOptions, target: str, are_classes: bool) -> ReadOptions:
    """Return the options by which a table that we made of labels and domains is read."""
    task = options.task or (None if options.levels else CLASSIFICATION if are_classes else "regression")
    return replace(options, target=target, domain=DOMAIN, task=task)


def tracks_of(files: Sequence[str], progress: bool) -> dict[str, Track | str]:
    """Return each file's track, or else why it cannot be read."""
    tracks: dict[str, Track | str] = dict.fromkeys(files, "A row names no recording.")
    with bar(f"Opening {len(tracks):,} recordings", progress and len(tracks) > MANY_FILES) as tell:
        for done, file in enumerate(filter(None, tracks), 1):
            try:
                tracks[file] = open_track(file)
            except InputError as error:
                tracks[file] = str(error)
            tell(done / len(tracks))
    return tracks


def clip_of(track: Track | str, start: float, end: float) -> Clip:
    """Return the samples of a file between two times in seconds. A missing time is the file's own end."""
    if isinstance(track, str):
        return Clip(fault=track)
    assert track.rate
    first, last = np.nan_to_num(start * track.rate), np.fmin(end * track.rate, track.length)
    if not 0 <= round(max(first, 0)) < round(last):
        between = "" if np.isnan([start, end]).all() else f" from {start:g} s to {end:g} s"
        return Clip(fault=f"{track.name} has no samples{between}. It lasts {track.length / track.rate:g} s.")
    return Clip((Span(track, round(max(first, 0)), round(last)),))


def spooled(spool: Spool, name: str, samples: Array) -> Clip:
    """Return one recording `[channels, time]` as a clip of the stretches between its long gaps."""
    if spans := tuple(map(Span.whole, spool.tracks(name, samples))):
        return Clip(spans)
    return Clip(fault=f"{name} has no stretch in which every channel has samples.")


def _names_a_track(cell: object) -> bool:
    return str(cell).strip().lower().endswith(TRACK_ENDINGS)


def _times_in(table: Table) -> Array:
    """Return each row's start and end in seconds, which are NaN if the table has no such columns."""
    starts, ends, durations = (among(table, names) for names in (STARTS, ENDS, DURATIONS))
    if not (starts and (ends or durations)):
        return np.full((len(table), 2), np.nan)
    reader = Reader(table)
    start, other = (np.asarray(reader.read(name, NUMBER)) for name in (starts[0], (ends or durations)[0]))
    reader.finish()
    return np.column_stack([start, other if ends else start + other])
