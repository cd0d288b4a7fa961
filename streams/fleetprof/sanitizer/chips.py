"""Names a device's chip, and the architecture that a kernel was built for."""

from fleetprof.records.kinds import NA
from fleetprof.sanitizer.protocols import Protocol

# The library reports 910_93 parts as the 910B that they match.
_CHIPS = {0: "Ascend910PremiumA", 2: "Ascend910B1", 3: "Ascend910B2", 4: "Ascend910B3", 5: "Ascend910B4"}
_TYPES_OF_950 = range(11, 0xFFFFFFFF)

_VECTOR, _CUBE, _MIX = 1, 2, 3
_ARCHITECTURES = {
    "Ascend910B": {_VECTOR: "dav-c220-vec", _CUBE: "dav-c220-cube", _MIX: "dav-c220"},
    "Ascend310P": {_VECTOR: "dav-m200-vec", _MIX: "dav-m200"},
    "Ascend950": {_VECTOR: "dav-c310-vec", _CUBE: "dav-c310-cube", _MIX: "dav-c310"},
}


def chip_name(device_type: int, protocol: Protocol) -> str | None:
    if device_type == protocol.type_of_310p:
        return "Ascend310P"
    return "Ascend950" if device_type in _TYPES_OF_950 else _CHIPS.get(device_type)


def architecture(chip: str | None, kernel_type: int) -> str:
    names = next((each for family, each in _ARCHITECTURES.items() if (chip or "").startswith(family)), {})
    return names.get(kernel_type, NA)
