import asyncio
import inspect

import pytest

from idempotency_check import Journal, _action


@pytest.fixture(autouse=True)
def reset_guard_registry(monkeypatch):
    """Tests in different files guard functions with the same name and template, which is normally an error."""
    monkeypatch.setattr(_action, "_source_file_by_action", {})


@pytest.fixture(params=["j.jsonl", "j/"])
def journal_path(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return request.param


@pytest.fixture
def any_journal(journal_path):
    """Runs the test once with a JSON Lines journal, and once with a directory journal."""
    return Journal.init(journal_path)


@pytest.fixture
def journal(tmp_path, monkeypatch):
    """The journal `j.jsonl` in the working directory, for tests that do not depend on the journal's format."""
    monkeypatch.chdir(tmp_path)
    return Journal.init("j.jsonl")


@pytest.fixture
def effects():
    return []


@pytest.fixture(params=["def", "async def"])
def make_pay(request, journal, effects):
    """A factory of guarded `pay(invoice, cents=100)` functions, which append `cents` to `effects`.

    Each run then uses the next of `responses`, or else the last: it raises an exception, calls a function, and returns
    any other value.
    """

    def make_guarded_function(*responses, returns=inspect.Signature.empty, succeeded=True, **options):
        def pay(client, invoice, cents=100):
            effects.append(cents)
            response = responses[min(len(effects), len(responses)) - 1]
            if isinstance(response, BaseException):
                raise response
            return response() if inspect.isfunction(response) else response

        async def pay_async(client, invoice, cents=100):
            return pay(client, invoice, cents)

        function = pay if request.param == "def" else pay_async
        if returns is not inspect.Signature.empty:
            function.__annotations__["return"] = returns
        function = journal.guard("invoice-{invoice}:pay", succeeded=succeeded, ignore=["client"], **options)(function)
        get_result = asyncio.run if request.param == "async def" else lambda result: result
        return lambda *args, **kwargs: get_result(function(object(), *args, **kwargs))

    return make_guarded_function
