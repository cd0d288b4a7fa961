from fleetprof.cli.main import main

main(prog_name="fleetprof")
