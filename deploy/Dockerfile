# From the repository's root: docker build -f deploy/Dockerfile -t gangline .
FROM python:3.11-slim AS build
RUN python -m venv --without-pip /opt/gangline
ENV INSTALL="pip --python /opt/gangline/bin/python install --no-cache-dir"
COPY deploy/requirements.txt /
RUN $INSTALL --no-deps --requirement /requirements.txt
COPY pyproject.toml README.md /source/
COPY examples/scenarios/demo.yaml /source/examples/scenarios/
COPY schemas /source/schemas
COPY libs /source/libs
COPY services /source/services
COPY tools /source/tools
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel /source && $INSTALL --no-deps /wheel/*.whl

FROM build AS build-stack
RUN $INSTALL /wheel/*.whl

FROM python:3.11-slim AS base
# The base image has no bytecode, and a container that cannot write it would compile at every start.
RUN python -m compileall -q -x '/(site-packages|tests?)/' \
    "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
# A new named volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 65532 --user-group --create-home gangline \
    && install -d -o gangline -g gangline /var/lib/gangline /var/cache/gangline /run/gangline
ENV PATH=/opt/gangline/bin:$PATH
USER 65532:65532
ENTRYPOINT ["gangline"]

# Compose's local cluster, which also needs what `gangline stack` downloads Kubernetes with.
FROM base AS stack
COPY --from=build-stack /opt/gangline /opt/gangline

FROM base
COPY --from=build /opt/gangline /opt/gangline
CMD ["run", "--log", "sqlite:////var/lib/gangline/log.db", "--listen", "0.0.0.0:8080"]
