"""The records of uploaded datasets."""

from pathlib import Path

from service.contract.stored import FORMAT
from service.store.database import Database
from service.store.files import Files
from service.store.records import DatasetRecord, Page, in_use, not_found, paged


class Datasets:
    def __init__(self, database: Database, files: Files) -> None:
        self._database = database
        self._files = files

    async def create(
        self,
        tenant: str,
        dataset_id: str,
        staged: Path,
        *,
        fingerprint: str,
        summary: str,
        ttl_seconds: float | None,
    ) -> tuple[DatasetRecord, bool]:
        """Store the table in `staged`. If the id is taken, return its record and False."""
        table = await self._files.publish(staged, tenant, "tables")
        async with self._files.recording([table]):
            flat = await self._database.call(
                "create_dataset",
                *(tenant, dataset_id, FORMAT, table, fingerprint, summary, ttl_seconds),
            )
        record = DatasetRecord.parse(flat)
        if record.table != table:
            await self._files.discard([table])
        return record, record.table == table

    async def find(self, tenant: str, dataset_id: str) -> DatasetRecord | None:
        flat = await self._database.call("read", tenant, "dataset", dataset_id)
        return DatasetRecord.parse(flat) if flat else None

    async def get(self, tenant: str, dataset_id: str) -> DatasetRecord:
        if (record := await self.find(tenant, dataset_id)) is None:
            raise not_found("dataset", dataset_id)
        return record

    async def table_key(self, tenant: str, dataset_id: str) -> str | None:
        """Where the dataset's rows are, without its summary, which can take megabytes."""
        key: str | None = await self._database.call("find_table", tenant, dataset_id)
        return key

    async def page(self, tenant: str, cursor: str | None, limit: int) -> Page[DatasetRecord]:
        found, has_more = await self._database.call("list_datasets", tenant, cursor, limit)
        return paged(found, has_more, DatasetRecord.parse)

    async def delete(self, tenant: str, dataset_id: str) -> None:
        outcome, trash = await self._database.call("delete_dataset", tenant, dataset_id)
        if outcome != "deleted":
            raise (not_found if outcome == "missing" else in_use)("dataset", dataset_id)
        await self._files.discard(trash)
