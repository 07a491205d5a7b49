import pytest

from heterocell.engine.native.digest import source_digest

SOURCES = {
    "app/loops/step.py": "from app.far.away import rate\nfrom app.near import (\n    table,\n)\n",
    "app/far/away.py": "import app.deep.constants\nimport math\n",
    "app/near/table.py": "",
    "app/deep/constants.py": "from app.loops.step import rate\n",
    "app/loops/unused.py": "",
}


@pytest.mark.parametrize("changed", SOURCES)
def test_machine_code_is_renewed_by_a_change_in_any_folder_that_it_imports_from(changed, tmp_path):
    for name, text in SOURCES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    before = source_digest("app.loops.step", tmp_path)
    (tmp_path / changed).write_text(SOURCES[changed] + "LIMIT = 2\n")
    assert (source_digest("app.loops.step", tmp_path) == before) == ("unused" in changed)
