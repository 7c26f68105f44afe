"""The one way out."""

import errno
import json
import os
import shutil
from itertools import count

import pytest
from matplotlib.figure import Figure

from cmbnet.errors import CmbnetError
from cmbnet.io.atomic import replacing
from cmbnet.io.results import check_out, writing
from cmbnet.report.page import Page

FIRST = {"cmb.fits": "map 1", "metrics.json": "{}", "figures/a.png": "a 1", "figures/b.png": "b 1"}
SECOND = {"cmb.fits": "map 2", "metrics.json": "[]", "figures/a.png": "a 2", "figures/c.png": "c 2"}


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def write(out, files, command="predict", inputs=()):
    with writing(out, command, inputs) as folder:
        put(folder, files)


def visible(out):
    files = {str(path.relative_to(out)): path for path in out.rglob("*") if path.is_file()}
    return {name: path.read_text() for name, path in files.items() if not name.startswith(".")}


def test_a_rerun_replaces_its_own_files_and_no_others(tmp_path):
    write(tmp_path, FIRST)
    own = {"notes.txt": "mine", "figures/mine.png": "mine"}
    put(tmp_path, own)
    write(tmp_path, SECOND)
    assert visible(tmp_path) == SECOND | own
    assert [path.name for path in tmp_path.glob(".*")] == [".cmbnet.json"]


def test_a_stale_figure_that_the_user_changed_stays(tmp_path):
    write(tmp_path, FIRST)
    put(tmp_path, {"figures/b.png": "annotated"})
    write(tmp_path, {"cmb.fits": "map 2"})
    assert visible(tmp_path) == {"cmb.fits": "map 2", "figures/b.png": "annotated"}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"cmb.fits": "map X"}, "cmb.fits has changed"),
        ({"figures/a.png": "annotated"}, "a.png has changed"),
        ({"figures/c.png": "mine"}, "c.png is not from cmbnet predict"),
        ({".cmbnet.json": '{"format_ver'}, r"\.cmbnet.json is damaged"),
    ],
)
def test_a_users_file_is_never_replaced(tmp_path, change, cause):
    write(tmp_path, FIRST)
    put(tmp_path, change)
    before = visible(tmp_path)
    with pytest.raises(CmbnetError, match=cause):
        write(tmp_path, SECOND)
    assert visible(tmp_path) == before


def test_refusals_come_before_the_work(tmp_path):
    write(tmp_path / "out", FIRST)
    put(tmp_path, {"mine/report.html": "mine"})
    with pytest.raises(CmbnetError, match="results of `cmbnet predict`"):
        check_out(tmp_path / "out", "reconstruct")
    with pytest.raises(CmbnetError, match="is an input"):
        check_out(tmp_path / "out", "predict", [f"{tmp_path}/mine/../out/cmb.fits:I"])
    with pytest.raises(CmbnetError, match=r"report\.html is not from"):
        check_out(tmp_path / "mine", "compare")
    with pytest.raises(CmbnetError, match="not a folder"):
        check_out(tmp_path / "out/cmb.fits/below", "predict")


def test_a_copied_folder_is_still_the_commands_own(tmp_path):
    write(tmp_path / "out", FIRST)
    shutil.copytree(tmp_path / "out", tmp_path / "copy", copy_function=shutil.copyfile)
    write(tmp_path / "copy", SECOND)
    assert visible(tmp_path / "copy") == SECOND


@pytest.mark.parametrize("through_scratch", [False, True])
def test_a_full_disk_leaves_the_earlier_result_and_names_the_file(tmp_path, through_scratch):
    def fill(path):
        path.write_text("half a m")
        raise OSError(errno.ENOSPC, "No space left on device")

    def run():
        with writing(tmp_path, "predict") as folder:
            put(folder, {"metrics.json": "[]"})
            os.utime(folder / "metrics.json", (0, 0))
            if not through_scratch:
                fill(folder / "cmb.fits")
            with replacing(folder / "cmb.fits") as scratch:
                fill(scratch)

    write(tmp_path, FIRST)
    with pytest.raises(CmbnetError, match=f"^{tmp_path}/cmb.fits can't be written .No space left"):
        run()
    assert visible(tmp_path) == FIRST


def test_a_failed_first_run_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), writing(tmp_path / "new/out", "predict"):
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_a_failure_or_kill_at_any_rename_is_undone(tmp_path, monkeypatch):
    move, out, killed = shutil.move, tmp_path / "out", tmp_path / "killed"
    write(out, FIRST)
    for fatal in range(len(FIRST) + len(SECOND) + 2):
        calls = count()

        def failing(source, target, fatal=fatal, calls=calls):
            if next(calls) == fatal:
                shutil.copytree(out, killed)  # what a kill at this moment would leave
                raise KeyboardInterrupt
            move(source, target)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(shutil, "move", failing)
            write(out, SECOND)
        assert visible(out) == FIRST
        assert visible(killed).items() <= FIRST.items() or visible(killed).items() <= SECOND.items()
        check_out(killed, "predict")
        assert visible(killed) == FIRST
        shutil.rmtree(killed)


def test_two_writers_do_not_mix(tmp_path):
    with writing(tmp_path, "predict") as folder:
        put(folder, FIRST)
        with pytest.raises(CmbnetError, match="another process"):
            write(tmp_path, SECOND)
    assert visible(tmp_path) == FIRST


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("predict", {"metrics.json": json.dumps({"command": "predict"}), "cmb.fits": "old"}),
        ("reconstruct", {"metrics.json": json.dumps(dict.fromkeys(["map", "mask", "theory", "residual"]))}),
        ("evaluate", {"metrics.json": json.dumps(dict.fromkeys(["format_version", "methods", "checks"]))}),
        ("compare", {"summary.csv": '"run","experiment","scale","model"\r\n'}),
    ],
)
def test_results_without_a_record_are_recognised(tmp_path, command, files):
    page = Page("Earlier")
    page.figure("stale", Figure((1, 1)))
    page.write(tmp_path)
    put(tmp_path, files | {"figures/mine.png": "mine"})
    with pytest.raises(CmbnetError, match=f"results of `cmbnet {command}`"):
        check_out(tmp_path, "train")
    write(tmp_path, dict.fromkeys(files, "new"), command)
    assert visible(tmp_path) == dict.fromkeys(files, "new") | {"figures/mine.png": "mine"}
