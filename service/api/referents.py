"""The datasets and jobs that submissions name, remembered from one to the next.

Neither changes, but either may have been deleted since, and a dataset's id used again. Recording a
job checks that, so a submission may first go by what is remembered, and read only if it is refused.
"""

from cachetools import LRUCache

from service.contract.dataset import TableSummary
from service.store.records import JobRecord
from service.store.store import Store

_MOST_RECORDS = 256
_MOST_COLUMNS = 40_000


class Referents:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._tables: LRUCache[tuple[str, str], str] = LRUCache(_MOST_RECORDS)
        self._jobs: LRUCache[tuple[str, str], JobRecord] = LRUCache(_MOST_RECORDS)
        self.summaries: LRUCache[str, TableSummary] = LRUCache(_MOST_COLUMNS, _weight)
        """By the storage key of their rows."""

    async def job(self, tenant: str, job_id: str, *, afresh: bool) -> JobRecord:
        if afresh or (job := self._jobs.get((tenant, job_id))) is None:
            job = await self._store.jobs.get(tenant, job_id)
            if job.ended:
                self._jobs[tenant, job_id] = job
        return job

    async def table(
        self, tenant: str, dataset_id: str, *, afresh: bool
    ) -> tuple[str, TableSummary]:
        """The storage key and the summary of a dataset's rows."""
        key = self._tables.get((tenant, dataset_id))
        if afresh and key is not None:
            key = await self._store.datasets.table_key(tenant, dataset_id)
        if key is None or (summary := self.summaries.get(key)) is None:
            dataset = await self._store.datasets.get(tenant, dataset_id)
            key, summary = dataset.table, TableSummary.model_validate_json(dataset.summary)
            self.summaries[key] = summary
        self._tables[tenant, dataset_id] = key
        return key, summary


def _weight(summary: TableSummary) -> int:
    """Its columns, within bounds that let the cache hold from one summary to a few hundred."""
    return min(max(100, len(summary.columns)), _MOST_COLUMNS)
