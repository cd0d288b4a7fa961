"""The `fleetprof` command. Commands import what they need when they run, so that help starts fast."""
