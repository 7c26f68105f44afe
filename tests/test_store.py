import errno
import json
import multiprocessing
import os
import pickle
import shutil
import signal
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from cmbnet.errors import CmbnetError
from cmbnet.store import ArraySpec, Store

ARRAYS = {"sky": ArraySpec((3, 4, 5), (2, 4, 3)), "zeros": ArraySpec((6,), (6,))}
SPAWN = multiprocessing.get_context("spawn")


def make(index):
    return {"sky": np.arange(60.0).reshape(3, 4, 5) + 100 * index, "zeros": np.zeros(6)}


def new(path, **changes):
    return Store(path, **{"recipe": {"seed": 1, "bands": (100, 143)}, "length": 4, "arrays": ARRAYS, **changes})


def fill(store, **options):
    """Fill, and return the items that were built."""
    built = []
    store.fill(lambda index: built.append(index) or make(index), **options)
    return built


def content(store):
    files = (file for file in store.path.rglob("*") if file.is_file() and file.parent.name != ".locks")
    return {file.relative_to(store.path): file.read_bytes() for file in files}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    store = new(tmp_path_factory.mktemp("whole"))
    fill(store)
    return store


@pytest.fixture
def copy(whole, tmp_path):
    return new(shutil.copytree(whole.path, tmp_path / "copy"))


def test_zarr_reads_what_was_stored(whole):
    group = zarr.open_group(whole.path, mode="r")
    for name in ARRAYS:
        np.testing.assert_array_equal(group[name][:], [make(index)[name] for index in range(4)])
    assert group.attrs["cmbnet"]["recipe"] == {"seed": 1, "bands": [100, 143]}


def picks(n):
    return st.integers(-n, n - 1) | st.slices(n) | st.lists(st.integers(0, n - 1), min_size=1, max_size=4)


@given(st.tuples(picks(3), picks(4), picks(5)), st.integers(0, 3))
def test_a_selection_picks_along_each_axis_in_turn(whole, selection, n_axes):
    expected = make(2)["sky"].astype(np.float32)
    for axis in reversed(range(n_axes)):
        expected = expected[(slice(None),) * axis + (selection[axis],)]
    np.testing.assert_array_equal(whole.read("sky", 2, *selection[:n_axes]), expected, strict=True)


def test_a_read_touches_only_its_own_chunks(copy):
    (copy.path / "sky/c.1.0.0.0").unlink()
    np.testing.assert_array_equal(copy.read("sky", 1, 2), make(1)["sky"][2])


def test_a_complete_store_is_reused_without_any_write(copy, monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError(errno.EROFS, "Read-only file system")

    shutil.rmtree(copy.path / ".locks")
    for call in ("mkdir", "replace", "unlink"):
        monkeypatch.setattr(Path, call, refuse)
    assert fill(new(copy.path)) == []
    assert not copy.read("zeros", 3).any()
    (copy.path / "zeros/c.3.0").write_bytes(bytes(28))
    with pytest.raises(CmbnetError, match=r"damaged.*delete it"):
        copy.read("zeros", 3)


def test_parts_add_up_to_the_same_store(whole, tmp_path):
    store = new(tmp_path)
    assert fill(store, part=(0, 3)) == [0, 3]
    assert store.missing() == [1, 2]
    assert fill(store, part=(2, 3)) + fill(store, part=(1, 3)) == [2, 1]
    assert content(store) == content(whole)
    with pytest.raises(CmbnetError, match="no part 3 of 3"):
        fill(store, part=(3, 3))


def flip_a_bit(file):
    damaged = bytearray(file.read_bytes())
    damaged[9] ^= 1
    file.write_bytes(damaged)


@pytest.mark.parametrize("damage", [Path.unlink, flip_a_bit, lambda file: os.truncate(file, 8)])
def test_a_bad_chunk_is_an_error_and_a_rerun_repairs_its_item(whole, copy, damage):
    damage(copy.path / "sky/c.2.1.0.0")
    with pytest.raises(CmbnetError, match=r"c\.2\.1\.0\.0 is (missing|damaged).*rerun"):
        copy.read("sky", 2)
    assert fill(copy) == [2]
    assert content(copy) == content(whole)


def fill_until_killed(path, fatal_write):
    writes = iter(range(1000))
    os.fsync = lambda _: next(writes) == fatal_write and os.kill(os.getpid(), signal.SIGKILL)
    fill(new(path))


@pytest.mark.parametrize("fatal_write", [0, 1, 2, 3, 6, 8, 22])
def test_a_killed_fill_carries_on_to_the_same_bytes(whole, tmp_path, fatal_write):
    process = SPAWN.Process(target=fill_until_killed, args=(tmp_path, fatal_write))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    finished = max(fatal_write - 3, 0) // 5  # three metadata files, then five chunks an item
    assert fill(new(tmp_path)) == list(range(finished, 4))
    assert content(new(tmp_path)) == content(whole)


def fill_in_step(path, both_building, built):
    def make_in_step(index):
        built[index] += 1
        both_building.wait()
        return make(index)

    store = new(path)
    store.fill(make_in_step)
    assert store.missing() == []


def test_concurrent_fills_share_the_items(whole, tmp_path):
    both_building, built = SPAWN.Barrier(2, timeout=60), SPAWN.Array("i", 4)
    processes = [SPAWN.Process(target=fill_in_step, args=(tmp_path, both_building, built)) for _ in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0]
    assert list(built) == [1, 1, 1, 1]
    assert content(new(tmp_path)) == content(whole)


@pytest.mark.parametrize("start", ["forkserver", "spawn"])
def test_workers_can_read(whole, start):
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context(start)) as pool:
        np.testing.assert_array_equal(pool.submit(whole.read, "sky", 3).result(), make(3)["sky"])
    assert len(pickle.dumps(whole)) < 1000


def test_a_full_disk_is_a_clear_error_and_loses_nothing(whole, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    store = new(tmp_path)
    fill(store, part=(0, 2))
    with monkeypatch.context() as patch, pytest.raises(CmbnetError, match="disk is full"):
        patch.setattr(os, "fsync", full)
        fill(store)
    assert fill(store) == [1, 3]
    assert content(store) == content(whole)


def test_a_store_larger_than_the_disk_is_refused_before_it_exists(tmp_path):
    huge = ArraySpec((10**15,), (10**15,))
    with pytest.raises(CmbnetError, match=r"needs 16000000\.0 GB .* is free"):
        fill(new(tmp_path / "huge", arrays={"sky": huge}))
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("change", [{"recipe": {"seed": 2}}, {"length": 5}, {"arrays": {"sky": ARRAYS["sky"]}}])
def test_another_store_is_never_mistaken_for_this_one(whole, tmp_path, change):
    with pytest.raises(CmbnetError, match=f"different '{next(iter(change))}'"):
        new(whole.path, **change)
    late = new(tmp_path, **change)
    fill(new(tmp_path))
    with pytest.raises(CmbnetError, match="different"):
        fill(late)


def test_unknown_descriptions_are_refused(copy):
    file = copy.path / "zarr.json"
    metadata = json.loads(file.read_text())
    metadata["attributes"]["cmbnet"]["format"] += 1
    file.write_text(json.dumps(metadata))
    with pytest.raises(CmbnetError, match="upgrade cmbnet"):
        Store.open(copy.path)
    for damage in (lambda: os.truncate(file, 20), file.unlink):
        damage()
        with pytest.raises(CmbnetError, match="not a cmbnet store"):
            new(copy.path)


@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda file: os.truncate(file, 20), lambda file: file.write_text("[]")]
)
def test_an_arrays_metadata_is_repaired(whole, copy, damage):
    damage(copy.path / "sky/zarr.json")
    assert content(Store.open(copy.path)) == content(whole)


def test_a_trillion_items_are_counted_and_refused_without_a_loop(tmp_path):
    store = new(tmp_path, length=10**12)
    assert store.count_missing() == 10**12
    with pytest.raises(CmbnetError, match="is free"):
        fill(store)
    with pytest.raises(CmbnetError, match="ask for fewer"):
        store.missing()


def test_an_item_of_the_wrong_shape_is_not_stored(tmp_path):
    store = new(tmp_path)
    with pytest.raises(ValueError, match="shapes"):
        store.fill(lambda index: {**make(index), "zeros": np.zeros(5)})
    assert store.missing() == [0, 1, 2, 3]


def test_format_1_always_opens():
    store = Store.open(Path(__file__).parent / "fixtures" / "store-format-1.zarr")
    assert (len(store), store.missing(), store.recipe["seed"]) == (2, [], 1)
    for index in range(2):
        for name in ARRAYS:
            np.testing.assert_array_equal(store.read(name, index), make(index)[name])
