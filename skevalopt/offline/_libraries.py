"""The libraries of the ``offline`` extra, imported when first used."""

from typing import Any

from skevalopt._base.extras import require


class _Library:
    def __init__(self, module: str, extra: str = "offline") -> None:
        self._module = module
        self._extra = extra

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Tools that inspect a module must not set off the import.
            raise AttributeError(name)
        return getattr(require(self._module, extra=self._extra), name)


duckdb: Any = _Library("duckdb")
jinja2: Any = _Library("jinja2")
pa: Any = _Library("pyarrow")
pc: Any = _Library("pyarrow.compute")
pcsv: Any = _Library("pyarrow.csv")
pds: Any = _Library("pyarrow.dataset")
pfs: Any = _Library("pyarrow.fs")
pq: Any = _Library("pyarrow.parquet")
rich_console: Any = _Library("rich.console")
rich_table: Any = _Library("rich.table")
rich_text: Any = _Library("rich.text")
dask: Any = _Library("dask", "dask")
dd: Any = _Library("dask.dataframe", "dask")
distributed: Any = _Library("distributed", "dask")
