"""Why a site declines."""

from fedga_secure import errors
from fedga_secure.protocol.messages import Problem, Shape


class Misfit(errors.MismatchError):
    """This site cannot take part until its operator has changed something."""

    def __init__(self, problem: Problem, message: str) -> None:
        super().__init__(message)
        self.problem = problem


class ModelGone(errors.RefusedError):
    """The server left out an attachment that this site no longer holds."""


class OtherPartners(errors.RefusedError):
    """The site goes on, but adds nothing to the joint evaluation."""


def check_shape(own: Shape, others: Shape) -> None:
    if own.start != others.start:
        raise Misfit(
            "start",
            "the others begin from another earlier run than this site: all or none must give "
            "the same --start-from, or --resume if the run was begun by release 0.1",
        )
    if own.layout != others.layout:
        raise Misfit(
            "architecture",
            "this site's model has another architecture than the others': its tensors' names "
            f"or shapes differ ({own.layout.values:,} values against {others.layout.values:,})",
        )
    if own.frozen != others.frozen:
        raise Misfit(
            "architecture",
            "this site's frozen parameters differ from the others'. They never travel, so all "
            "must load them from the same file, or draw them under the same seed",
        )


_PROBLEMS: dict[type[Exception], Problem] = {
    OtherPartners: "founders",
    ModelGone: "no_model",
    errors.MismatchError: "settings",
    errors.RefusedError: "refused",
    errors.FormatError: "refused",
    errors.KeyFileError: "no_key",
    errors.RangeError: "range",
    errors.BudgetError: "budget",
    errors.CorruptionError: "corrupt",
}


def problem_of(error: Exception) -> Problem:
    if isinstance(error, Misfit):
        return error.problem
    return next((found for kind, found in _PROBLEMS.items() if isinstance(error, kind)), "failed")
