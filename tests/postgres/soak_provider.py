"""A mock payment provider on a local port. Its ledger is the ground truth of the soak test."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from urllib.parse import parse_qsl, urlsplit

from soak_containers import Clock

Response = tuple[int, object]


class Stage(Enum):
    """The points of a call at which a fault can occur."""

    # The action has started. It requests an access token before it sends the payment.
    BEFORE_REQUEST = auto()
    # The provider has charged or declined the card, and has not responded.
    AFTER_REQUEST = auto()
    # The provider has searched, and has not responded.
    LOOKUP = auto()


class Delivery(Enum):
    """What happens to a payment request."""

    NORMAL = auto()
    LOST = auto()
    DELAYED = auto()
    RATE_LIMITED = auto()


@dataclass
class Charge:
    id: str
    key: str
    is_declined: bool
    searchable_at: int

    def to_json(self) -> dict[str, str]:
        return {"id": self.id, "status": "declined" if self.is_declined else "succeeded"}


@dataclass
class Account:
    """All that the provider knows about one payment."""

    # The card is declined until this many minutes after its first charge.
    minutes_until_funded: int = 0
    funded_at: int | None = None
    charges: list[Charge] = field(default_factory=list)
    last_started_attempt: int = 0
    # The attempts to which the provider has sent a 402 or a 429.
    refused_attempts: set[int] = field(default_factory=set)

    def get_effects(self) -> list[Charge]:
        return [charge for charge in self.charges if not charge.is_declined]

    def is_unpaid_without_refusal(self) -> bool:
        """Whether the last attempt has neither paid nor been told that it cannot."""
        return self.last_started_attempt not in {0, *self.refused_attempts} and not self.get_effects()


@dataclass
class Client:
    """How the provider treats the requests of one call."""

    # Returns False if the response must be dropped.
    enter_stage: Callable[[Stage], Awaitable[bool]]
    delivery: Delivery = Delivery.NORMAL
    # The minutes from a payment request until a search shows its charge.
    search_lag: int = 0


class Provider:
    """With `honors_keys`, replays the first response for each key as Stripe does: a decline too, but not a 429."""

    def __init__(self, clock: Clock, honors_keys: bool) -> None:
        self.clock, self.honors_keys = clock, honors_keys
        self.accounts: dict[str, Account] = {}
        self.clients: dict[str, Client] = {}
        self.replay_count = 0
        self._delayed_requests: list[tuple[int, Account, str]] = []

    async def handle_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            target = urlsplit((await reader.readuntil(b"\r\n\r\n")).decode().split()[1])
            if response := await self._respond(target.path, dict(parse_qsl(target.query))):
                body = json.dumps(response[1], separators=(",", ":"))
                writer.write(f"HTTP/1.0 {response[0]} -\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        except (asyncio.IncompleteReadError, ConnectionError):
            pass  # The client was killed.
        finally:
            writer.close()

    def process_delayed_requests(self) -> None:
        for arrives_at, account, key in self._delayed_requests:
            if arrives_at == self.clock.minute:
                self._charge_card(account, key, search_lag=0)

    async def _respond(self, path: str, query: dict[str, str]) -> Response | None:
        client, account, key = self.clients[query["client"]], self.accounts[query["id"]], query["key"]
        attempt = int(query["attempt"])
        if path == "/search":
            result = self._search_charges(account, key)
            return (200, result) if await client.enter_stage(Stage.LOOKUP) else None
        if path == "/token":
            account.last_started_attempt = max(account.last_started_attempt, attempt)
            return (200, "token") if await client.enter_stage(Stage.BEFORE_REQUEST) else None

        response: Response | None = None
        if client.delivery == Delivery.NORMAL:
            charge = self._charge_card(account, key, client.search_lag)
            response = 402 if charge.is_declined else 200, charge.to_json()
        elif client.delivery == Delivery.RATE_LIMITED:
            response = 429, {}
        elif client.delivery == Delivery.DELAYED:
            self._delayed_requests.append((self.clock.minute + max(client.search_lag, 1), account, key))
        if not await client.enter_stage(Stage.AFTER_REQUEST):
            return None
        if response and response[0] != 200:
            account.refused_attempts.add(attempt)
        return response

    def _charge_card(self, account: Account, key: str, search_lag: int) -> Charge:
        for charge in account.charges:
            if self.honors_keys and charge.key == key:
                self.replay_count += 1
                return charge
        now = self.clock.minute
        if account.funded_at is None:
            account.funded_at = now + account.minutes_until_funded
        charge = Charge(f"ch_{key}_{len(account.charges)}", key, now < account.funded_at, now + search_lag)
        account.charges.append(charge)
        return charge

    def _search_charges(self, account: Account, key: str) -> dict[str, str]:
        """Returns a searchable charge with `key`, preferably a successful one."""
        charges = [
            charge for charge in account.charges if charge.key == key and charge.searchable_at <= self.clock.minute
        ]
        return min(charges, key=lambda charge: charge.is_declined).to_json() if charges else {"status": "absent"}
