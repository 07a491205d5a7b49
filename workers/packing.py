"""Rounds, outputs and arrays as bytes, with no pickle."""

import io
import json
import zipfile
from collections.abc import Mapping

import numpy as np
import polars as pl

from heterocell.workers.contract import Arrays, Output, Round


def pack_arrays(arrays: Mapping[str, np.ndarray]) -> bytes | None:
    """Return named arrays as bytes, or None if there are none."""
    return pack_output(Output(arrays=dict(arrays))) if arrays else None


def unpack_arrays(packed: bytes | None) -> Arrays:
    """Return the arrays that `pack_arrays` stored."""
    return unpack_output(packed).arrays if packed else {}


def pack_output(output: Output) -> bytes:
    """Return a chunk's output as a zip file, like NumPy's .npz. Its JSON may hold NaN."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("value.json", json.dumps(output.value))
        for name, array in output.arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, array, allow_pickle=False)
        for name, table in output.tables.items():
            archive.writestr(f"{name}.arrow", table.write_ipc(None).getvalue())
    return buffer.getvalue()


def unpack_output(packed: bytes) -> Output:
    """Return the output that `pack_output` stored."""
    output = Output()
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        for member in archive.namelist():
            name, _, form = member.rpartition(".")
            content = io.BytesIO(archive.read(member))
            if form == "npy":
                output.arrays[name] = np.load(content, allow_pickle=False)
            elif form == "arrow":
                output.tables[name] = pl.read_ipc(content)
            else:
                output.value = json.load(content)
    return output


def pack_round(current: Round) -> tuple[str, bytes | None]:
    """Return a round's plan as JSON, and its shared arrays as bytes."""
    return json.dumps([current.tasks, current.state, current.progress]), pack_arrays(current.shared)


def unpack_round(plan: str, shared: bytes | None) -> Round:
    """Return the round that `pack_round` stored."""
    tasks, state, progress = json.loads(plan)
    return Round(tasks, state, unpack_arrays(shared), progress)
