"""A device's loop: connect, carry its session, and connect again whatever happens.

Flower's own SuperNode works with our server too, but sends far more bytes, starts a process for
every message, and runs whatever it is sent.
"""

import asyncio
import random
import ssl
import time
from http import HTTPStatus

from pydantic import TypeAdapter, ValidationError
from websockets import CloseCode, InvalidStatus, WebSocketException
from websockets.asyncio.client import ClientConnection, connect

from fl_app._util.notices import NOTICE_SECONDS, notify, warn
from fl_app._util.printable import strictly_printable
from fl_app.deploy.device.duties import Duties
from fl_app.deploy.invite import Invite
from fl_app.deploy.link import handshake
from fl_app.deploy.link.handshake import Challenge, Greeting, Refusal, Welcome
from fl_app.deploy.link.packing import LinkError
from fl_app.errors import InputError, RunError

SHORTEST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 10
# What the first release, which has no such link, answers.
NO_SUCH_ROUTE = HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND
ANSWER: TypeAdapter[Welcome | Refusal] = TypeAdapter(Welcome | Refusal)


class Device:
    def __init__(self, invite: Invite, duties: Duties) -> None:
        self._invite, self._duties, self._address = invite, duties, invite.address()
        self._key, self._tls = invite.private_key(), invite.tls()
        self._pause, self._noticed = SHORTEST_PAUSE_SECONDS, -float("inf")

    async def run(self) -> None:
        """Until cancelled, or until the server refuses this device."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._duties.serve())
                await self._stay_connected()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _stay_connected(self) -> None:
        while True:
            try:
                await self._connect()
            except (OSError, WebSocketException, LinkError, ValidationError) as error:
                if not isinstance(error, OSError | WebSocketException):
                    self._duties.session = ""
                if time.monotonic() - self._noticed > NOTICE_SECONDS:
                    self._noticed = time.monotonic()
                    warn(f"waiting for the server at {self._address}: {_explain(error)}")
            await asyncio.sleep(self._pause * random.uniform(0.5, 1))
            self._pause = min(2 * self._pause, LONGEST_PAUSE_SECONDS)

    async def _connect(self) -> None:
        connection = await connect(
            f"wss://{self._address}{handshake.PATH}",
            ssl=self._tls,
            compression=None,
            user_agent_header=None,
            ping_interval=None,
            open_timeout=handshake.HANDSHAKE_SECONDS,
            close_timeout=2,
            max_size=handshake.LARGEST_MESSAGE,
        )
        try:
            async with asyncio.timeout(handshake.HANDSHAKE_SECONDS):
                received_there = await self._shake_hands(connection)
            notify(f"connected to {self._address} as {self._invite.name}")
            self._pause, self._noticed = SHORTEST_PAUSE_SECONDS, -float("inf")
            await self._duties.stream.carry(
                connection.send, lambda: connection.recv(decode=False), received_there
            )
        except asyncio.CancelledError, KeyboardInterrupt:
            await connection.close(CloseCode.GOING_AWAY)  # No round then waits for this device.
            raise
        finally:
            connection.transport.abort()

    async def _shake_hands(self, connection: ClientConnection) -> int:
        """Returns how many of the session's chunks the server has."""
        duties, challenge = self._duties, Challenge.model_validate_json(await connection.recv())
        greeting = Greeting.answering(challenge, self._key, duties.session, duties.stream.received)
        await connection.send(greeting.model_dump_json())
        answer = ANSWER.validate_json(await connection.recv())
        if isinstance(answer, Refusal):
            refused = (
                f"{self._address} refused {self._invite.name}: {strictly_printable(answer.reason)}"
            )
            if answer.is_revoked:
                raise InputError(refused)
            raise RunError(refused) if answer.is_duplicate else ConnectionError(answer.reason)
        if answer.session != duties.session:
            duties.begin(answer, challenge.version)
        return answer.received


def _explain(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return "what answers there is not the server that made this invite"
    if isinstance(error, InvalidStatus) and error.response.status_code in NO_SUCH_ROUTE:
        return "its Pressflower is older than this device's; upgrade the server"
    if isinstance(error, TimeoutError):
        return "it does not answer"
    return strictly_printable(str(error)) or type(error).__name__
