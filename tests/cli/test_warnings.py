import warnings

from click.testing import CliRunner

from eigenfit._cli.terminal import Commands


class Deprecated(UserWarning, DeprecationWarning):
    """Like those of pyparsing, which older releases of matplotlib cause."""


def test_deprecations_within_libraries_are_not_shown():
    program = Commands()

    @program.command()
    def work():
        warnings.warn("for the library's authors", Deprecated, stacklevel=1)
        warnings.warn("for the user", UserWarning, stacklevel=1)

    assert CliRunner().invoke(program, ["work"]).output == "Warning: for the user\n"
