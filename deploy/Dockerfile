# From the repository's root: docker build -f deploy/Dockerfile -t gangline .
FROM python:3.11-slim AS build
RUN python -m venv /opt/gangline
COPY . /source
RUN /opt/gangline/bin/pip install --no-cache-dir /source

FROM python:3.11-slim
COPY --from=build /opt/gangline /opt/gangline
# A new named volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 65532 --user-group --create-home gangline \
    && install -d -o gangline -g gangline /var/lib/gangline /var/cache/gangline /run/gangline
ENV PATH=/opt/gangline/bin:$PATH
USER 65532:65532
ENTRYPOINT ["gangline"]
CMD ["run", "--log", "sqlite:////var/lib/gangline/log.db", "--listen", "0.0.0.0:8080"]
