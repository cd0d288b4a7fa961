FROM python:3.12.11-slim-bookworm
COPY pyproject.toml README.md /source/
COPY streams /source/streams
RUN pip install --no-cache-dir /source \
    && rm -r /source \
    && useradd --uid 10001 --create-home fleetprof \
    && install -d -o fleetprof /data
USER 10001
ENTRYPOINT ["fleetprof"]
