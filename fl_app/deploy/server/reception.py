"""Admitting the connections of `pressflower client`, and keeping their sessions."""

import asyncio
import contextlib
import secrets
import time

from pydantic import ValidationError
from starlette.status import WS_1001_GOING_AWAY
from starlette.websockets import WebSocket, WebSocketDisconnect

from fl_app._flower.link_state import LinkState
from fl_app._util.notices import notify, warn
from fl_app._util.printable import strictly_printable
from fl_app.deploy.link import handshake
from fl_app.deploy.link.handshake import Challenge, Greeting, Refusal, Welcome
from fl_app.deploy.link.packing import LinkError
from fl_app.deploy.server.catalogue import Catalogue
from fl_app.deploy.server.federation_folder import FederationFolder
from fl_app.deploy.server.session import Session
from fl_app.deploy.server.status import DeviceRecord, Records
from fl_app.deploy.server.traffic import CountingListener

UNKNOWN = "it is unknown, or was revoked"
DISK_FAULT = "the server cannot read its list of devices just now"
# What a WebSocket raises once its connection is gone, and what a stream does after silence.
CUT = WebSocketDisconnect, RuntimeError, OSError


class Reception:
    def __init__(
        self,
        folder: FederationFolder,
        state: LinkState,
        catalogue: Catalogue,
        records: Records,
        listener: CountingListener,
    ) -> None:
        self._folder, self._state, self._catalogue = folder, state, catalogue
        self._records, self._listener = records, listener
        # By the device's public key.
        self.sessions: dict[bytes, Session] = {}

    async def serve(self, socket: WebSocket) -> None:
        """One connection, from its handshake to its end."""
        with contextlib.suppress(*CUT, ValidationError, KeyError):
            await socket.accept()
            challenge = Challenge(
                protocol=handshake.PROTOCOL, version=handshake.VERSION, nonce=secrets.token_hex(16)
            )
            async with asyncio.timeout(handshake.HANDSHAKE_SECONDS):
                await socket.send_text(challenge.model_dump_json())
                greeting = Greeting.model_validate_json(await socket.receive_text())
            if greeting.answers(challenge):
                refusal = await self._admit(socket, greeting)
            else:
                refusal = Refusal(reason=UNKNOWN, is_revoked=True)
            if refusal:
                await socket.send_text(refusal.model_dump_json())
                await socket.close()

    def record_of(self, name: str, peer: tuple[str, int]) -> DeviceRecord:
        """The device's record, in which the connection from `peer` counts from now on."""
        record = self._records.device(name)
        self._listener.charge(peer, record)
        return record

    def end(self, key: bytes, why: str) -> None:
        """Drop a device's node, so that what it was asked fails at once."""
        if session := self.sessions.pop(key, None):
            session.close()
            notify(f"{session.name} {why}")
        self._state.drop_node(key)

    def end_lapsed(self) -> None:
        for key, session in list(self.sessions.items()):
            if session.relay.done():
                self.end(key, f"is dropped after a fault: {session.relay.exception()!r}")
            elif session.has_lapsed:
                self.end(key, "went offline")

    async def _admit(self, socket: WebSocket, greeting: Greeting) -> Refusal | None:
        """Serve the device until its connection ends, or else say why not."""
        key, peer = greeting.public_key.encode(), socket.client or ("", 0)
        try:
            name = self._folder.name_of(key)
        except OSError:
            return Refusal(reason=DISK_FAULT)
        if name is None:
            return Refusal(reason=UNKNOWN, is_revoked=True)
        record = self.record_of(name, peer)
        if refusal := await self._refusal(key, greeting, peer[0]):
            if record.last_failure != refusal.reason:
                warn(f"refused {name}: {refusal.reason}")
            record.note_failure(refusal.reason)
            return refusal
        session = self.sessions.get(key)
        if is_new := session is None or session.token != greeting.session:
            self.end(key, "started again")
            node = self._state.open_node(key, name)
            self.sessions[key] = Session(name, node, record, self._state, self._catalogue)
            record.version = greeting.version
            notify(f"{name} connected")
        session = self.sessions[key]
        session.address = peer[0]
        session.update_agenda()
        carrying = self._carry(key, socket, session.carrier, 0 if is_new else greeting.received)
        session.carrier = asyncio.create_task(carrying)
        await asyncio.wait([session.carrier])
        return None

    async def _refusal(self, key: bytes, greeting: Greeting, host: str) -> Refusal | None:
        if greeting.protocol != handshake.PROTOCOL:
            is_newer = greeting.protocol < handshake.PROTOCOL
            advice = handshake.upgrade_advice(handshake.VERSION, greeting.version, is_newer)
            return Refusal(reason=advice)
        holder = self.sessions.get(key)
        if holder and holder.token != greeting.session and await holder.answers_ping():
            return Refusal(
                reason=f"its invite is in use at {holder.address}, so {host} cannot have it too; "
                "each machine needs an invite of its own",
                is_duplicate=True,
            )
        return None

    async def _carry(
        self, key: bytes, socket: WebSocket, earlier: asyncio.Task[None] | None, received: int
    ) -> None:
        session = self.sessions.get(key)
        if earlier:  # The device may have noticed a cut before we did.
            earlier.cancel()
            await asyncio.wait([earlier])
        if session is None:
            return
        welcome = Welcome(
            session=session.token, received=session.stream.received, node=session.node
        )
        try:
            await socket.send_text(welcome.model_dump_json())
            await session.stream.carry(socket.send_bytes, socket.receive_bytes, received)
        except LinkError as error:
            self.end(key, f"is dropped: {strictly_printable(str(error))}")
        except (*CUT, KeyError) as error:
            if isinstance(error, WebSocketDisconnect) and error.code == WS_1001_GOING_AWAY:
                self.end(key, "left")
        finally:
            session.lost_at = time.monotonic()
