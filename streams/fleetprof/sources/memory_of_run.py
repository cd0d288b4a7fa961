"""Adds a run's memory to the recordings of its tasks."""

from fleetprof.errors import BadInputError
from fleetprof.records.framing import Recording
from fleetprof.records.kinds import TABLE_KINDS
from fleetprof.sources.context import Context
from fleetprof.sources.discovery import Export, cause_of
from fleetprof.sources.formats import DB
from fleetprof.sources.memory_csv import memory_in_csvs
from fleetprof.sources.memory_db import memory_in_db
from fleetprof.sources.memory_tables import attach


def add_memory(export: Export, recordings: list[Recording], context: Context) -> None:
    """Takes the first copy that has any, since the others repeat it."""
    for copy in export.memory if recordings else ():
        try:
            is_db = copy.format is DB
            memory = memory_in_db(copy.place, context) if is_db else memory_in_csvs(copy.files, context)
        except (BadInputError, OSError) as error:
            # A db that the tasks did not come from may never have held memory.
            if copy.format is not DB or copy.files == export.files:
                context.reject(copy.place, f"its memory is left out: {cause_of(error)}")
            else:
                context.note(copy.place, f"any memory in it is left out: {cause_of(error)}")
            continue
        if any(rows.height for rows in (*memory.events, *memory.samples)):
            attach(memory, recordings)
            return


def drop_memory(recordings: list[Recording]) -> None:
    """For the formats that give memory unasked, which spares the engine the work."""
    for part in (part for recording in recordings for part in recording.parts):
        part.tables = {
            name: rows for name, rows in part.tables.items() if TABLE_KINDS[name].topic != "memory"
        }
