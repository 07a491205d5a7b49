from PIL import Image

from heterocell.demo import run_demo


def test_the_demo_writes_the_plots_of_its_three_jobs(tmp_path, capsys):
    run_demo(tmp_path / "new" / "plots")
    files = {path.stem: path for path in (tmp_path / "new" / "plots").iterdir()}
    assert {"simulation-parallel-died", "markers-roc", "mixture-fit"} < set(files)
    assert all(Image.open(path).width > 600 for path in files.values())
    assert f"{len(files)} plots are in" in capsys.readouterr().out
