"""The advice for an LLM, which a guard attaches to each exception that propagates through it."""

from ._native import MAY_HAVE_RUN

_ADVICE_ATTRIBUTE = "_idempotency_check_advice"


def advice(error: BaseException) -> str:
    """Returns the text to show an LLM for an exception from a guarded function. It omits the exception's message."""
    text: str = vars(error).get(_ADVICE_ATTRIBUTE, MAY_HAVE_RUN)
    return text


def set_advice(error: BaseException, text: str) -> None:
    vars(error)[_ADVICE_ATTRIBUTE] = text


def has_passed_through_guard(error: BaseException) -> bool:
    return _ADVICE_ATTRIBUTE in vars(error)
