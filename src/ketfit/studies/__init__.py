"""Studies: one task at many settings and seeds, on local cores or on a Dask cluster."""

lazy from ketfit.studies.execution.orchestration import sweep
lazy from ketfit.studies.results import StudyResult, read_runs
lazy from ketfit.studies.selection import Choice
lazy from ketfit.studies.specification.study import Study, read_study

__all__ = ["Choice", "Study", "StudyResult", "read_runs", "read_study", "sweep"]
