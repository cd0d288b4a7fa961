"""One connection from the library: passes its packets on, and answers those that the job waits for."""

import socket
import struct
import time
from contextlib import suppress

from fleetprof.records.kinds import SOURCE_FIELDS
from fleetprof.sanitizer.chips import architecture, chip_name
from fleetprof.sanitizer.launches import Launch
from fleetprof.sanitizer.packets import Piece, Splitter
from fleetprof.sanitizer.protocols import MisfitError, Packet
from fleetprof.sanitizer.sessions import DeviceSession, Process, Run
from fleetprof.sanitizer.shared_memory import SharedMemory
from fleetprof.wording import plural

_DEVICE_SUMMARY = struct.Struct("<IIIi")
_LAST_DEVICE = SOURCE_FIELDS[1].limit or 0


class Connection:
    def __init__(self, peer: socket.socket, run: Run, process: Process, shared: SharedMemory) -> None:
        self.socket = peer
        self._run = run
        self._process = process
        self._shared = shared
        # None once the stream has stopped making sense.
        self._splitter: Splitter | None = Splitter(run.protocol)
        self._launch = Launch(run.protocol)
        self._heard_at = time.monotonic()
        self._session = DeviceSession(run, process.place)
        process.connections += 1

    def take(self, chunk: memoryview, descriptors: int) -> None:
        self._heard_at = time.monotonic()
        try:
            for piece in self._splitter.split(chunk, descriptors) if self._splitter else ():
                self._handle(piece)
        except MisfitError as error:
            self._run.report_misfit(self._session.place, f"{error}, so the rest of its records are lost")
            self._session.lose(1)
            self._splitter = None
            # This ends any wait for a reply. Closing would also fail the job's writes, perhaps by SIGPIPE.
            with suppress(OSError):
                self.socket.shutdown(socket.SHUT_WR)

    def send(self, message: bytes) -> None:
        try:
            self.socket.send(message, socket.MSG_NOSIGNAL)
        except BlockingIOError:
            self._run.report_misfit(self._session.place, "it does not read its replies")
        except OSError:
            # It has died. What it sent before that is still to be read.
            pass

    def answer_if_silent(self, seconds: float) -> None:
        """With a misread count of buffers, the job would wait ten minutes after each launch."""
        if self._splitter and self._launch.owes_reply and time.monotonic() - self._heard_at >= seconds:
            self._run.report_misfit(self._session.place, "a launch went silent before its last record buffer")
            self.send(self._launch.answer())

    def close(self, still_running: bool = False) -> None:
        place = self._session.place
        self._leave_unnamed()
        if still_running:
            self._run.report(place, "it outlives the command, and its later records are lost")
            self._session.lose(1)
        elif self._splitter and self._splitter.is_inside_a_packet:
            cause = f"it died there, or --protocol {self._run.protocol.name} is not the library's version"
            self._run.report(place, f"the stream ends inside a packet, which is lost: {cause}")
            self._session.lose(1)
        self._process.connections -= 1
        self.socket.close()

    def _handle(self, piece: Piece) -> None:
        match piece.packet:
            case Packet.MEMORY:
                self._session.add_packets(piece.data)
            case Packet.KERNEL:
                self._launch = Launch.of(self._run.protocol, piece.data)
            case Packet.BUFFER:
                self._add_buffer(piece)
            case Packet.IPC:
                self.send(self._shared.answer(self._session, piece.data))
            case Packet.DEVICE:
                self._name_device(piece.data)
            case Packet.GUARD:
                cause = "a kernel wrote into the guard zone around a buffer: run mssanitizer to find which"
                self._run.report(self._session.place, cause, rejected=False)
            case Packet.BINARY | Packet.LOG:
                pass
            case _:
                self._run.totals.passed_over[piece.packet.label] += 1

    def _add_buffer(self, buffer: Piece) -> None:
        if self._launch.is_complete:
            self._launch = Launch(self._run.protocol, self._launch.kernel_type)
        launch = self._launch
        fill = launch.add(buffer)
        if launch.is_complete and launch.owes_reply:
            self.send(launch.answer())
        self._session.add_report(architecture(self._session.chip, launch.kernel_type), fill)

    def _name_device(self, summary: bytes) -> None:
        device_type, *zeros, device = _DEVICE_SUMMARY.unpack(summary)
        # This comes first, so its fixed zeros show a wrong head size before anything is published.
        if any(zeros) or not 0 <= device <= _LAST_DEVICE:
            raise MisfitError(f"a device summary of {(device_type, *zeros, device)}")
        early = self._leave_unnamed()
        self._session = self._process.session(device, chip_name(device_type, self._run.protocol))
        self._session.leave_gap(early)

    def _leave_unnamed(self) -> int:
        """How many records came before any device was named."""
        session = self._session
        if session.is_named:
            return 0
        self._shared.forget(session)
        if session.lost and self._splitter:
            self._run.report(session.place, f"{plural(session.lost, 'record')} came before it named a device")
        return session.lost
