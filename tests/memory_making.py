"""Made-up memory records, and the views of what an engine makes of them."""

from fleetprof.views.catalog import build_view
from fleetprof.views.view import Selection
from tests.making import T0, Rig, Sender


def event(op, address, size=0, origin="RT", at=0, **more):
    placed = {"time_ns": T0 + at, "address": address, "size": size}
    return {"kind": "memory_event", "op": op, "origin": origin, **placed, **more}


def malloc(address, size, origin="RT", **more):
    return event("malloc", address, size, origin, **more)


def free(address, origin="RT", **more):
    return event("free", address, 0, origin, **more)


def sample(component, allocated=None, reserved=None, at=0, **more):
    held = {"allocated_bytes": allocated, "reserved_bytes": reserved}
    return {"kind": "memory_sample", "time_ns": T0 + at, "component": component, **held, **more}


def fed(*records, **options):
    rig = Rig(**options)
    rig.feed(Sender().frames(*records))
    return rig


def view(rig, name="memory", **selection):
    rig.commit()
    return build_view(name, Selection(rig.store, **selection))


def summary(rig, *columns):
    (row,) = view(rig).data.select(columns).rows()
    return row
