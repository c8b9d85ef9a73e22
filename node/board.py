"""Heat and power, from the files in /sys that every user may read."""

from collections.abc import Iterator
from pathlib import Path

from ..proto import wire_pb2 as wire
from . import host

_PROCESSOR_CHIPS = ("coretemp", "k10temp", "cpu_thermal", "soc_thermal")
_PROCESSOR_ZONES = ("cpu", "soc", "pkg", "core")

# A Raspberry Pi's firmware flags. Those from bit 16 up are of no use here: the kernel clears them.
_UNDER_VOLTAGE = 0b0001
_SLOWED = 0b1110
_LOWEST_HEAT_LIMIT = 60  # That of the Pi 3 B+. The others slow down from 80 degrees.


def vitals(sysfs: Path = Path("/sys")) -> wire.Vitals:
    """Blocks."""
    celsius = max(_temperatures(sysfs), default=None)
    alarms = [_number(chip / "in0_lcrit_alarm") for chip in _chips(sysfs, "rpi_volt")]
    # The flags' file is deprecated, and its first reading puts a warning in the kernel's log.
    # So it is read only where it can tell more than the alarm does.
    may_be_hot = celsius is None or celsius >= _LOWEST_HEAT_LIMIT
    flags = _firmware_flags(sysfs) if may_be_hot or not alarms else 0
    return wire.Vitals(
        free_memory=max(host.available_memory(), 0),
        celsius=celsius,
        under_voltage=any(alarms) or bool(flags & _UNDER_VOLTAGE),
        throttled=bool(flags & _SLOWED) or _kernel_slows_processor(sysfs),
    )


def _temperatures(sysfs: Path) -> list[float]:
    """Only the processor's: to ask a disk for its own may wake it."""
    files = [
        zone / "temp"
        for zone in sysfs.glob("class/thermal/thermal_zone*")
        if any(word in _text(zone / "type").lower() for word in _PROCESSOR_ZONES)
    ]
    files += [
        file for chip in _chips(sysfs, *_PROCESSOR_CHIPS) for file in chip.glob("temp*_input")
    ]
    readings = [_number(file) for file in files]
    return [value / 1000 for value in readings if value and -50_000 < value < 150_000]


def _chips(sysfs: Path, *names: str) -> Iterator[Path]:
    return (chip for chip in sysfs.glob("class/hwmon/*") if _text(chip / "name") in names)


def _firmware_flags(sysfs: Path) -> int:
    file = next(sysfs.glob("devices/platform/soc*/*firmware/get_throttled"), None)
    return (file and _number(file, base=16)) or 0


def _kernel_slows_processor(sysfs: Path) -> bool:
    """As it does on other makers' boards. A fan is a cooling device too, but no fault."""
    return any(
        "cpufreq" in _text(device / "type") and _number(device / "cur_state")
        for device in sysfs.glob("class/thermal/cooling_device*")
    )


def _number(path: Path, base: int = 10) -> int | None:
    try:
        return int(_text(path), base)
    except ValueError:
        return None


def _text(path: Path) -> str:
    try:
        return path.read_bytes().decode("ascii", "replace").strip()
    except OSError:
        return ""
