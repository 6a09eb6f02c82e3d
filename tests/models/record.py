"""Record the models that a release stores, and what it answers about them.

    python tests/models/record.py . FORMAT

That records this tree, and is run once at each release that has a new format. The files stand for
those that users hold, so a model that exists is never written again. Until the release is out,
delete the format's folder to record it anew. To add to the record of an earlier release:

    mkdir release && git archive COMMIT | tar -x -C release
    python tests/models/record.py release FORMAT

Format 1 is commit d8549e9, format 2 is a92001a, and format 3 is release 0.3.0. The release's own
code writes the models of make.py if the folder is new, and those of catalogue.py that are missing.
Then it adds to answers.json.xz what it answers to questions.py about each model that is not yet
listed there. After a change to the questions, delete that file and record again.
"""

import gzip
import json
import lzma
import pickle
import sys
import warnings
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import joblib

HERE = Path(__file__).resolve().parent
#: Compression and the first call of `explain` do a fraction of their work.
BRIEF = {
    "distillation.STEPS": 60,
    "distillation.MADE_UP_ROWS": (1200, 1200),
    "CHOICE_ROWS": 40,
    "CHOICE_WORK": 1e7,
}
#: A GP averages over fewer kernels, and an additive model has fewer knots, which keeps files small.
SMALL = {"averaging.N_DRAWS": 3, "knots.MOST_KNOTS": 10}


@contextmanager
def lowered(limits):
    """Set constants of the release by name, so that a small fit takes the route of a large one.

    A name may start with that of its module, and need not exist in every release.
    """
    with ExitStack() as stack:
        for module_name, module in list(sys.modules.items()):
            for path, value in limits.items():
                home, _, name = path.rpartition(".")
                for spelling in {name, f"_{name}"} & set(getattr(module, "__dict__", ())):
                    if module_name.startswith("eigenfit.") and module_name.endswith(home):
                        stack.enter_context(patch.object(module, spelling, value))
        yield


def write_missing_models(folder, format):
    from models.catalogue import MORE

    import eigenfit

    folder.mkdir(exist_ok=True)
    for name, case in MORE.items():
        if format not in case.formats or any(folder.glob(f"{name}.*")):
            continue
        with lowered(case.limits):
            model = case.build(*case.select(case.table(case.n_rows)))
        for path in (folder / f"{name}.{form}" for form in case.forms_in(format)):
            if isinstance(model, bytes):
                path.write_bytes(model)
            elif path.suffix == ".eigenfit":
                eigenfit.save(model, path)
            elif path.suffix == ".joblib":
                joblib.dump(model, path)
            else:
                path.write_bytes(gzip.compress(pickle.dumps(model), mtime=0))


def answers_about(path, scratch):
    from models import catalogue, questions

    case, stored = catalogue.case_of(path), questions.opened(path)
    asked = questions.quick_questions(stored, case)
    if path.suffix == ".eigenfit":
        asked |= questions.command_questions(path, case, scratch)
    if catalogue.is_first_form(path):
        asked |= questions.tasks(stored, case, scratch, catalogue.is_sample(path))
    answers = {}
    for name, question in asked.items():
        try:
            answers[name] = questions.answer(question)
        except Exception as error:  # A fault of the release, which later ones need not repeat.
            print(f"{path.name}, {name}: {error!r:.200}")
    return {name: answer for name, answer in answers.items() if answer != questions.NO_ANSWER}


def main(tree, format):
    source, folder = Path(tree, "src").resolve(), HERE / f"format-{format}"
    sys.path[:1] = [str(source), str(HERE.parent)]
    from models.catalogue import stored_in
    from models.make import write_all

    import eigenfit

    assert Path(eigenfit.__file__).is_relative_to(source)
    for name in eigenfit.__all__:  # Names load on first use, and `lowered` needs their modules.
        getattr(eigenfit, name)
    warnings.simplefilter("ignore")
    listing = folder / "answers.json.xz"
    answers = json.loads(lzma.decompress(listing.read_bytes())) if listing.exists() else {}
    with lowered(BRIEF), TemporaryDirectory() as scratch:
        with lowered(SMALL):
            if not folder.exists():
                write_all(folder)
            write_missing_models(folder / "more", int(format))
        for path in stored_in(folder):
            if (name := path.relative_to(folder).as_posix()) not in answers:
                answers[name] = answers_about(path, Path(scratch))
    listing.write_bytes(lzma.compress(json.dumps(answers).encode()))


if __name__ == "__main__":
    main(*sys.argv[1:])
