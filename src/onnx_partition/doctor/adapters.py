"""The graphics adapters that the system sees, whether or not they have a driver."""

import contextlib
import re
import sys
from dataclasses import dataclass
from pathlib import Path

_VENDORS = {"8086": "Intel", "10DE": "NVIDIA", "1002": "AMD", "4D4F4351": "Qualcomm", "QCOM": "Qualcomm"}
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_DISPLAY_CLASS = "4d36e968-e325-11ce-bfc1-08002be10318"
_STAND_IN_DRIVERS = ("", "BasicDisplay")


@dataclass(frozen=True)
class Adapter:
    vendor: str
    """Empty for one that no provider computes on, such as a virtual machine's."""
    name: str
    has_driver: bool


def find_adapters() -> tuple[Adapter, ...]:
    with contextlib.suppress(OSError):
        return tuple(_on_windows() if sys.platform == "win32" else pci_adapters(_PCI_DEVICES))
    return ()


def pci_adapters(devices: Path) -> list[Adapter]:
    """From Linux's folder of PCI devices."""
    adapters = []
    for device in sorted(devices.iterdir()):
        kind, vendor_id, model = (
            (device / name).read_text()[2:].strip() for name in ("class", "vendor", "device")
        )
        if kind.startswith("03"):
            vendor = _VENDORS.get(vendor_id.upper(), "")
            name = f"{vendor or 'display'} adapter {vendor_id}:{model}"
            adapters.append(Adapter(vendor, name, (device / "driver").exists()))
    return adapters


def _on_windows() -> list[Adapter]:
    """From the Device Manager's list."""
    if sys.platform != "win32":
        return []
    import ctypes
    import uuid

    class DeviceInfo(ctypes.Structure):
        _fields_ = (
            ("size", ctypes.c_uint32), ("guid", ctypes.c_byte * 16), ("instance", ctypes.c_uint32),
            ("reserved", ctypes.c_void_p),
        )  # fmt: skip

    setup, present, description, hardware_id, service = ctypes.WinDLL("setupapi"), 2, 0, 1, 4
    setup.SetupDiGetClassDevsW.restype = ctypes.c_void_p
    devices = ctypes.c_void_p(
        setup.SetupDiGetClassDevsW(uuid.UUID(_DISPLAY_CLASS).bytes_le, None, None, present)
    )
    info, adapters = DeviceInfo(size=ctypes.sizeof(DeviceInfo)), list[Adapter]()

    def read(key: int) -> str:
        text = ctypes.create_unicode_buffer(1024)
        setup.SetupDiGetDeviceRegistryPropertyW(devices, ctypes.byref(info), key, None, text, 2000, None)
        return text.value

    while setup.SetupDiEnumDeviceInfo(devices, len(adapters), ctypes.byref(info)):
        vendor_id = re.search(r"VEN_([^&]+)", read(hardware_id).upper())
        vendor = _VENDORS.get(vendor_id[1], "") if vendor_id else ""
        adapters.append(Adapter(vendor, read(description), read(service) not in _STAND_IN_DRIVERS))
    setup.SetupDiDestroyDeviceInfoList(devices)
    return adapters
