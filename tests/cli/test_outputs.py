"""No output destroys an input, another output or a file of another kind."""

import os
import stat
from pathlib import Path

import pytest

import eigenfit
from eigenfit._cli.commands import command
from eigenfit._cli.paths import InputPath, OutputPath

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")

FIT = "fit houses.csv --target price --drop band --effort fast"
#: The kind that each output option writes.
OUTPUTS = {
    f"{FIT} -o": "model",
    f"{FIT} -o new.model --report": "report",
    "predict price.model houses.csv -o": "predictions",
    "report price.model -o": "report",
    "compress price.model -o": "model",
    "export price.model -o": "graph",
    "certify houses.csv --target band -o": "model",
}


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def refusal(run, line):
    before = contents()
    message = run.error(*line.split())
    assert contents() == before
    return message


@pytest.fixture(scope="module")
def samples(run, fitted, houses, tmp_path_factory):
    """The bytes of a file of each kind."""
    folder = tmp_path_factory.mktemp("samples")
    run("report", fitted / "price.model", "-o", folder / "report")
    run("predict", fitted / "price.model", fitted / "houses.csv", "-o", folder / "predictions")
    return {path.name: path.read_bytes() for path in folder.iterdir()} | {
        "model": (fitted / "band.model").read_bytes(),
        "graph": b"\x08\x08\x12\x08eigenfit",
        "table": houses.to_csv().encode(),
        "Parquet table": houses.to_parquet(),
        "annotated predictions": b"prediction,checked by\n1.5,Ann\n",
        "page": b"<!DOCTYPE html>\n<title>Sales</title>",
        "picture": b"\x89PNG\r\n\x1a\n" + bytes(range(256)),
    }


@pytest.mark.parametrize("line", OUTPUTS)
def test_a_file_of_another_kind_is_never_replaced(run, samples, line):
    for kind, content in samples.items():
        if kind != OUTPUTS[line]:
            Path("taken").write_bytes(content)
            assert "taken exists and is not" in refusal(run, f"{line} taken"), kind


@pytest.mark.usefixtures("short_serving")
@pytest.mark.parametrize("name", ["o.csv", "o.tsv", "o.csv.gz", "o.parquet", "o.xlsx"])
def test_predictions_replace_earlier_predictions(run, name):
    Path(name).touch()
    for options in (
        "price.model --keep id,town --interval 0.9 --quantiles 0.5 --novelty --reasons 1",
        "price.model",
        "band.model --keep id",
        "band.model",
    ):
        before, (model, *others) = Path(name).read_bytes(), options.split()
        run("predict", model, "houses.csv", *others, "-o", name)
        assert Path(name).read_bytes() != before


@pytest.mark.usefixtures("short_fit", "blank_charts")
def test_a_fit_may_be_repeated(run, samples):
    Path("page.html").write_bytes(samples["report"])
    run(*FIT.split(), "-o", "band.model", "--report", "page.html")
    assert Path("band.model").read_bytes() != samples["model"]


@posix
@pytest.mark.parametrize(
    "output",
    [
        "data/part.0.parquet",
        "data/new.parquet",
        "other/../data/new.csv",
        "link/new.csv",
        "other/part.parquet",
        "hard.parquet",
        "year/new.csv",
    ],
)
def test_nothing_lands_in_an_input_folder(run, houses, output):
    for folder in ("data", "other", "year"):
        Path(folder).mkdir()
    for part in ("data/part.0.parquet", "other/part.parquet"):
        houses.assign(prediction=1).to_parquet(part)
    os.symlink("data", "link")
    os.symlink("../other/part.parquet", "data/part.1.parquet")
    os.symlink("../year", "data/year=2024")
    os.link("data/part.0.parquet", "hard.parquet")
    for table in ("data", "link/"):
        assert "input folder" in refusal(run, f"predict price.model {table} -o {output}")


@posix
def test_other_names_for_one_file(run):
    os.symlink("price.model", "soft")
    os.link("price.model", "hard")
    os.symlink("new", "dangling")
    for name in ("soft", "hard", f"../{Path.cwd().name}/price.model"):
        assert "also an input" in refusal(run, f"compress price.model -o {name}")
        assert "also an input" in refusal(run, f"certify houses.csv --prefit price.model -o {name}")
    assert "also another output" in refusal(run, f"{FIT} -o new --report dangling")


def test_every_path_is_declared_an_input_or_an_output():
    for subcommand in command.commands.values():
        for parameter in subcommand.params:
            if parameter.type.name == "path":
                assert isinstance(parameter.type, InputPath | OutputPath)


@posix
@pytest.mark.parametrize("writer", ["save", "report", "to_onnx"])
def test_the_python_writers_follow_the_rule(writer):
    if writer == "to_onnx":
        pytest.importorskip("onnx")
    write = getattr(eigenfit, writer)
    model = eigenfit.SpectralRegressor().fit([[0], [1], [2], [3]], [0, 1, 4, 9])
    before = contents()
    with pytest.raises(FileExistsError, match=r"houses\.csv exists and is not"):
        write(model, "houses.csv")
    assert contents() == before
    write(model, "out")
    os.chmod("out", 0o644)
    write(model, "out")
    assert stat.S_IMODE(os.stat("out").st_mode) == (0o644 if writer == "report" else 0o600)


@pytest.mark.usefixtures("short_fit", "short_serving")
@posix
def test_a_compressed_model_and_its_graph_may_be_shared(run):
    pytest.importorskip("onnx")
    Path("houses.csv").write_text("a,y\n" + "".join(f"{i % 37},{i % 37 / 3}\n" for i in range(150)))
    run("fit", "houses.csv", "--target", "y", "--effort", "fast", "-o", "full")
    run("compress", "full", "--centers", 4, "-o", "small")
    run("export", "small", "-o", "graph")
    assert {os.stat(name).st_mode for name in ("small", "graph")} == {os.stat("houses.csv").st_mode}
