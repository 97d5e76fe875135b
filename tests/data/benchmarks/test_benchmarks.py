"""The benchmarks of digits and the linear unit tests have their published properties."""

import gzip
import hashlib
import struct
from dataclasses import replace

import numpy as np
import pytest
from problems import ONCE

import elsewhere as ew
from elsewhere.data.benchmarks import digits

approx = pytest.approx


def domain(data, name):
    rows = data.rows_of((name,))
    return data.x[rows], data.y[rows]


@pytest.fixture(scope="module")
def pictures():
    """Each image spells its own number in bits, beside a pixel that is always lit."""
    number = np.arange(9000)
    bits = np.c_[np.ones(9000), (number[:, None] >> np.arange(15)) & 1]
    return (bits * 90).astype(np.uint8).reshape(-1, 4, 4), number % 10


def test_covariate_shift(pictures):
    data = digits.covariate_shift(*pictures, np.random.default_rng(0))
    numbers = data.x.any(1).reshape(-1, 16)[:, 1:] @ (1 << np.arange(15))
    assert len(set(numbers)) == 9000
    assert np.array_equal(numbers % 10, data.y)
    assert set(np.unique(data.x)) == set(digits.COLOURS.ravel())
    for name, agreement in {"100%": 1, "90%": 0.91, "0%": 0.1}.items():
        x, y = domain(data, name)
        assert (x[:, :, 0, 0] == digits.COLOURS[y]).all(1).mean() == approx(agreement, abs=0.02)
    assert data.protocol.reserved == ("0%",)


def test_colored(pictures):
    data = digits.colored(*pictures, np.random.default_rng(0))
    digit = data.x.any(1).reshape(-1, 16)[:, 1:] @ (1 << np.arange(15)) % 10
    assert np.mean(data.y == (digit < 5)) == approx(0.75, abs=0.02)
    for name, agreement in {"+90%": 0.9, "+80%": 0.8, "-90%": 0.1}.items():
        x, y = domain(data, name)
        assert np.mean(x[:, :, 0, 0].argmax(1) == y) == approx(agreement, abs=0.02)


def test_rotated():
    images = np.zeros((12, 29, 29), np.uint8)
    images[:, 13:16, 23:26] = 255  # due east of the centre
    data = digits.rotated(images, np.arange(12) % 10, np.random.default_rng(0))
    assert data.x.shape == (12, 1, 29, 29)
    down, right = np.indices((29, 29)) - 14
    for name in data.domains:
        image = domain(data, name)[0][0, 0]
        assert np.degrees(np.arctan2(-(image * down).sum(), (image * right).sum())) == approx(
            int(name), abs=1
        )


def least_squares_error(train, test):
    weights = np.linalg.lstsq(*train, rcond=None)[0]
    return np.mean((test[0] @ weights - test[1]) ** 2)


def test_linear_1_has_the_published_oracle_error_and_tempts_erm():
    data = ew.benchmark("linear-1")
    train, test = ((data.x[rows], data.y[rows]) for rows in np.split(np.arange(60_000), 2))
    assert least_squares_error(test, test) == approx(10.43, abs=0.3)
    assert least_squares_error(train, test) > 11
    assert [domain(data, f"E{e}")[0][:, :5].std() for e in range(3)] == approx([0.1, 1.5, 2], rel=0.02)


def test_linear_2():
    data = ew.benchmark("linear-2")
    for e, (at_home, cows) in enumerate([(0.95, 0.3), (0.97, 0.5), (0.99, 0.7)]):
        x, y = domain(data, f"E{e}")
        assert (np.mean((x[:, 5:].sum(1) > 0) == y), y.mean()) == approx((at_home, cows), abs=0.015)
        assert x[y == 1, :5].var() == approx(0.1 * 1e-4, rel=0.05)
    x, y = domain(data, "test-E1")
    assert np.array_equal(x[:, :5].sum(1) > 0, y)
    assert np.mean((x[:, 5:].sum(1) > 0) == y) == approx(0.5, abs=0.02)


def test_linear_3():
    data = ew.benchmark("linear-3", environments=6, rows=4000)
    assert len(data.domains) == 12
    (x, y), (other_x, other_y) = domain(data, "E0"), domain(data, "E5")
    assert x[y == 0, :5].mean(0) == approx(0.1, abs=0.01)
    assert x[y == 0].std(0) == approx(0.1, abs=0.01)
    assert x[y == 0].mean(0) == approx(-x[y == 1].mean(0), abs=0.02)
    assert np.abs(x[y == 0].mean(0) - other_x[other_y == 0].mean(0))[5:].max() > 0.5


@pytest.mark.parametrize("example", "123")
def test_a_scrambled_example_is_the_same_rows_rotated(example):
    plain, scrambled = (ew.benchmark(f"linear-{example}{s}", rows=50).x for s in ("", "s"))
    assert np.allclose(scrambled @ scrambled.T, plain @ plain.T, rtol=0, atol=1e-3)
    assert np.abs(scrambled - plain).max() > 0.1


def test_a_benchmarks_test_domains_are_held_out_together_and_never_trained_on():
    study = ew.compare(ew.benchmark("linear-2", rows=200), ["linear", "ib-erm"], **ONCE)
    assert list(study.scores.columns[:-2]) == ["test-E0", "test-E1", "test-E2"]
    assert (study.summary["selection"], study.summary["encoder"]) == ("training-domain", "linear")
    assert len(study.summary["folds"]) == 1
    assert study.model.about["domains"] == ["E0", "E1", "E2"]


def idx_file(array):
    return (
        struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()
    )


ARRAYS = [np.full((3, 28, 28), 7), np.full((2, 28, 28), 9), np.array([0, 1, 2]), np.array([3, 4])]


@pytest.fixture
def served(server):
    address, folder = server
    for name, array in zip(digits.FILES, ARRAYS, strict=True):
        (folder / f"{name}.gz").write_bytes(gzip.compress(idx_file(array)))
    return digits.DigitFiles(
        "Tiny", address, tuple(hashlib.md5(idx_file(a)).hexdigest() for a in ARRAYS)
    ), folder


def test_a_download_is_kept_and_read_again_compressed_or_not(served, tmp_path):
    source, folder = served
    images, labels = source.load(tmp_path)
    assert (images[:, 0, 0].tolist(), labels.tolist()) == ([7, 7, 7, 9, 9], [0, 1, 2, 3, 4])
    for path in folder.iterdir():
        path.unlink()
    (tmp_path / "Tiny/raw" / f"{digits.FILES[0]}.gz").unlink()
    (tmp_path / "Tiny/raw" / digits.FILES[0]).write_bytes(idx_file(ARRAYS[0]))
    assert np.array_equal(source.load(tmp_path)[0], images)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "Could not download"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "wrong content"),
        (lambda path: path.write_bytes(gzip.compress(idx_file(ARRAYS[0] + 1))), "wrong content"),
    ],
    ids=["dead-link", "cut-off", "other-content"],
)
def test_a_bad_download_gives_instructions_and_leaves_nothing(served, tmp_path, spoil, message):
    source, folder = served
    spoil(folder / f"{digits.FILES[0]}.gz")
    with pytest.raises(ew.InputError, match=f"{message}.*Put a copy of"):
        source.load(tmp_path)
    assert not list((tmp_path / "Tiny/raw").iterdir())


def test_a_source_with_sums_of_archives_is_held_to_them(served, tmp_path):
    source, folder = served
    with pytest.raises(ew.InputError, match="wrong content"):
        replace(source, of_archives=True).load(tmp_path)
    md5s = tuple(hashlib.md5((folder / f"{name}.gz").read_bytes()).hexdigest() for name in digits.FILES)
    assert len(replace(source, md5s=md5s, of_archives=True).load(tmp_path)[1]) == 5


def test_a_wrong_local_file_is_named_and_left_alone(served, tmp_path):
    source, _ = served
    source.load(tmp_path)
    path = tmp_path / "Tiny/raw" / f"{digits.FILES[3]}.gz"
    path.write_bytes(gzip.compress(idx_file(np.array([3, 3]))))
    with pytest.raises(ew.InputError, match=f"{digits.FILES[3]}.gz is damaged"):
        source.load(tmp_path)
    assert path.exists()


@pytest.mark.parametrize(
    ("name", "folder", "shape"),
    [
        ("cs-fashion", "FashionMNIST", (60_000, 3, 28, 28)),
        ("colored-mnist", "MNIST", (70_000, 2, 28, 28)),
    ],
)
def test_the_real_files_verify(real_data, name, folder, shape):
    found = [real_data(f"{folder}/raw/{file}.gz") for file in digits.FILES]
    assert ew.benchmark(name, data_dir=found[0].parents[2]).x.shape == shape


def test_the_oracles_rows_differ_only_in_their_shuffled_spurious_columns():
    usual, oracle = (ew.benchmark("linear-2", rows=500, oracle=flag) for flag in (False, True))
    training = usual.domain < 3
    assert np.array_equal(usual.x[:, :5], oracle.x[:, :5])
    assert np.array_equal(usual.x[~training], oracle.x[~training])
    agreement = [np.mean((rows.x[training, 5:].sum(1) > 0) == rows.y[training]) for rows in (usual, oracle)]
    assert agreement == pytest.approx([0.97, 0.55], abs=0.05)


def test_kmnists_test_images_alone_are_read_or_refused(tmp_path):
    with pytest.raises(ew.InputError, match=r"kmnist-test-imgs\.npz"):
        ew.benchmark("cs-kmnist-reduced", data_dir=tmp_path)
    (folder := tmp_path / "kmnist-test").mkdir()
    np.savez(folder / "kmnist-test-imgs.npz", np.ones((10_000, 28, 28), np.uint8))
    np.savez(folder / "kmnist-test-labels.npz", np.arange(10_000, dtype=np.uint16).astype(np.uint8) % 10)
    assert ew.benchmark("cs-kmnist-reduced", data_dir=tmp_path).x.shape == (10_000, 3, 28, 28)
    np.savez(folder / "kmnist-test-labels.npz", np.zeros(9, np.uint8))
    with pytest.raises(ew.InputError, match="damaged"):
        ew.benchmark("cs-kmnist-reduced", data_dir=tmp_path)
