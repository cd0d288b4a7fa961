from contextlib import closing
from datetime import UTC, datetime

import click

from fleetprof.broker.settings import KafkaSettings
from fleetprof.cli.feedback import Problems, say
from fleetprof.cli.options import kafka_options, option
from fleetprof.errors import Problem
from fleetprof.wording import plural, printable

_PREVIEW_BYTES = 200


@click.command(short_help="List the messages that workers refused, or replay them.")
@option(
    "--replay", is_flag=True, help="Send each back to its topic, once. What is still bad is rejected again."
)
@option(
    "--format",
    "form",
    type=click.Choice(["table", "json"]),
    default="table",
    help="JSON is an object a line.",
)
@kafka_options(required=True)
def rejected(kafka: KafkaSettings, replay: bool, form: str) -> None:
    """List the messages that workers refused, or replay them.

    Replay helps once the cause is gone: after upgrading workers that met a newer frame format, for instance.
    """
    import orjson

    from fleetprof.broker.rejected import RejectedTopic
    from fleetprof.records.frame import is_frame

    problems, count = Problems(), 0
    with closing(RejectedTopic(kafka)) as topic:
        if replay:
            for rejection, sent in topic.replay():
                count += sent
                if not sent:
                    problems(
                        Problem(rejection.id, "only its first megabyte was kept, so it cannot be replayed")
                    )
        else:
            for rejection, replayed in topic.read():
                count += 1
                moment = datetime.fromtimestamp(rejection.rejected_ms // 1000, UTC).strftime(
                    "%Y-%m-%d %H:%M:%SZ"
                )
                key = (rejection.key or b"").decode(errors="replace")
                if form == "json":
                    start = (
                        None
                        if is_frame(rejection.value)
                        else rejection.value[:_PREVIEW_BYTES].decode(errors="replace")
                    )
                    story = {
                        name: getattr(rejection, name)
                        for name in ("id", "topic", "partition", "offset", "reason")
                    }
                    click.echo(
                        orjson.dumps(
                            story | {"time": moment, "key": key, "replayed": replayed, "start": start}
                        )
                    )
                else:
                    state = "replayed" if replayed else "waiting "
                    click.echo(
                        printable(f"{moment}  {state}  {rejection.id}  {key or '-'}  {rejection.reason}")
                    )
    say(f"{'Replayed' if replay else 'Found'} {plural(count, 'rejected message')}.")
    problems.exit()
