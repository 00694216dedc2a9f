"""A Modbus TCP server that carries the handshake."""

import asyncio
import threading
from typing import Any

from trt3dad.errors import Trt3dadError, needs_extra
from trt3dad.serve.outputs.handshake import CONTROL_REGISTERS, STATUS_ADDRESS, STATUS_REGISTERS, Handshake
from trt3dad.serve.settings import ModbusSettings
from trt3dad.serve.station import Station

with needs_extra("modbus"):
    from pymodbus.constants import ExcCodes
    from pymodbus.server import ModbusTcpServer
    from pymodbus.simulator import DataType, SimData, SimDevice

REGISTER_FUNCTIONS = (3, 4, 6, 16, 22, 23)


class ModbusOutput:
    def __init__(self, settings: ModbusSettings, station: Station) -> None:
        if station.mode == "frame" and station.feed.source.live:
            raise Trt3dadError("a PLC needs one verdict a part, not one a frame; use --mode trigger or --mode part")
        self.handshake = Handshake(station)
        self._loop = asyncio.new_event_loop()
        try:
            self._server = self._loop.run_until_complete(self._listen(settings))
        except RuntimeError as error:
            self._loop.close()
            raise Trt3dadError(
                f"Modbus cannot listen on {settings.host}:{settings.port}; choose a free port, above 1023 unless root"
            ) from error
        self._thread = threading.Thread(target=self._loop.run_forever, name="modbus", daemon=True)
        self._thread.start()

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._server.shutdown(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self.handshake.close()

    async def _listen(self, settings: ModbusSettings) -> ModbusTcpServer:
        registers = [
            SimData(0, count=CONTROL_REGISTERS, datatype=DataType.REGISTERS),
            SimData(STATUS_ADDRESS, count=STATUS_REGISTERS, datatype=DataType.REGISTERS, readonly=True),
        ]
        any_unit = SimDevice(0, registers, action=self._on_access)
        server = ModbusTcpServer(any_unit, address=(settings.host, settings.port), trace_connect=self._on_link)
        await server.serve_forever(background=True)
        return server

    def _on_link(self, connected: bool) -> None:
        if connected:
            self.handshake.connect()

    async def _on_access(
        self, function: int, _start: int, address: int, count: int, registers: list[int], written: Any
    ) -> ExcCodes | None:
        if function not in REGISTER_FUNCTIONS:
            return ExcCodes.ILLEGAL_FUNCTION
        if written:
            registers[address : address + count] = written
            self.handshake.write(registers[0] if address == 0 else None, *registers[1:CONTROL_REGISTERS])
        else:  # all at once, so that one read never mixes two results
            registers[STATUS_ADDRESS : STATUS_ADDRESS + STATUS_REGISTERS] = self.handshake.read()
        return None
