"""Why a site declines."""

from fedga_secure import errors
from fedga_secure.protocol.messages import Problem


class Misfit(errors.MismatchError):
    """This site cannot take part until its operator has changed something."""

    def __init__(self, problem: Problem, message: str) -> None:
        super().__init__(message)
        self.problem = problem


class ModelGone(errors.RefusedError):
    """The server left out an attachment that this site no longer holds."""


class OtherPartners(errors.RefusedError):
    """The site goes on, but adds nothing to the joint evaluation."""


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
