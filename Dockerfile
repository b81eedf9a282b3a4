# Any image with Python 3.11 or later, its venv module, glibc and libstdc++ will do.
ARG BASE=python:3.15-slim

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY mapping mapping
COPY storage storage
COPY receiver receiver
COPY looptally looptally
# The import makes a base that lacks a library fail here, not at the first start.
RUN python3 -m venv /opt/looptally \
    && /opt/looptally/bin/pip install --constraint constraints.txt ".[postgres]" \
    && /opt/looptally/bin/python -I -c "import looptally.server.running, storage.engines.postgres.engine" \
    && /opt/looptally/bin/pip uninstall --yes pip setuptools
COPY deploy/healthcheck.py /opt/looptally/bin/looptally-healthcheck
RUN chmod 755 /opt/looptally/bin/looptally-healthcheck

FROM ${BASE}
COPY --from=build /opt/looptally /opt/looptally
RUN useradd --uid 10001 --user-group --no-log-init --no-create-home --home-dir /data looptally \
    && install --directory --owner 10001 --group 10001 --mode 700 /data
# Only /data is written, so the root file system can be read-only. SQLite needs a place for VACUUM's copy.
# The containers of a pod share one loopback address, and have different users.
ENV PATH=/opt/looptally/bin:$PATH \
    PYTHONDONTWRITEBYTECODE=1 \
    SQLITE_TMPDIR=/data \
    LOOPTALLY_DB=/data/looptally.db \
    LOOPTALLY_HOST=0.0.0.0 \
    LOOPTALLY_ANY_USER=1
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 4317 4318
HEALTHCHECK --interval=10s --timeout=8s --start-period=30s CMD ["looptally-healthcheck"]
STOPSIGNAL SIGTERM
ENTRYPOINT ["looptally"]
CMD ["serve"]
