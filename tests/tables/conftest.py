import polars as pl
import pytest

from heterocell.engine.tables.formats.reading import read_table
from heterocell.engine.tables.formats.upload import UploadLimits
from heterocell.schemas.resources import ReadOptions


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "upload"

    def read(content, max_columns=100, max_bytes=10**8, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        upload = read_table(path, ReadOptions(**options), UploadLimits(max_columns, max_bytes))
        return pl.concat(upload.frames()), upload

    return read
