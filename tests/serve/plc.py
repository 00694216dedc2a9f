"""A pymodbus client as the PLC. Addresses and bits are spelled out as docs/integration.md gives them."""

from contextlib import contextmanager

import pytest

from tests.serve.harness import free_port, running, until

client = pytest.importorskip("pymodbus.client")
READY, BUSY, VALID, PASS, FAIL, INVALID, FAULT, OVERRUN, TRIGGER_SEEN = (1 << bit for bit in range(9))


class Plc:
    def __init__(self, modbus):
        self.modbus = modbus

    def read(self):
        return self.modbus.read_input_registers(100, count=20).registers

    def wait(self, bit, is_set=True):
        return until(lambda: bool((registers := self.read())[0] & bit) == is_set and registers)

    def trigger(self, part, then=lambda: None):
        self.modbus.write_registers(0, [1, part])
        self.wait(TRIGGER_SEEN)
        self.modbus.write_register(0, 0)
        then()
        return self.wait(VALID)

    def reboot(self):
        self.modbus.close()
        self.modbus.connect()

    def acknowledge(self):
        self.modbus.write_register(0, 2)
        cleared = self.wait(VALID, False)
        self.modbus.write_register(0, 0)
        return cleared


@contextmanager
def wired(banks, source, **options):
    port = free_port()
    modbus = client.ModbusTcpClient("127.0.0.1", port=port, timeout=30)
    with running(banks, source, modbus={"port": port}, **options) as served, modbus:
        yield served, Plc(modbus)
