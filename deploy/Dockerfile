# From the repository's root: docker build -f deploy/Dockerfile -t REPOSITORY:0.2.0 .
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
RUN pip install --no-cache-dir "uv>=0.8"
ENV UV_COMPILE_BYTECODE=1 UV_LINK_MODE=copy UV_PYTHON_DOWNLOADS=never
WORKDIR /source
# Dependencies first, at the lock file's versions and hashes, so that a change of code reuses them.
COPY pyproject.toml uv.lock README.md LICENSE ./
RUN uv venv /opt/tidemark \
    && uv export --frozen --no-dev --all-extras --no-extra demo --no-emit-project -q -o locked.txt \
    && uv pip install --python /opt/tidemark --require-hashes --no-deps -r locked.txt
COPY events events
COPY store store
COPY migrations migrations
COPY services services
RUN uv pip install --python /opt/tidemark --no-deps .

FROM ${BASE}
COPY --from=build /opt/tidemark /opt/tidemark
# The two links are where Cluster Autoscaler's chart and its example manifests look for it.
RUN useradd --uid 65532 --user-group --no-log-init --create-home --home-dir /var/lib/tidemark tidemark \
    && chmod 755 /var/lib/tidemark \
    && ln -s /opt/tidemark/bin/tidemark /cluster-autoscaler \
    && ln -s /opt/tidemark/bin/tidemark /var/lib/tidemark/cluster-autoscaler
ENV PATH=/opt/tidemark/bin:$PATH PYTHONUNBUFFERED=1
WORKDIR /var/lib/tidemark
USER 65532:65532
EXPOSE 8085
ENTRYPOINT ["tidemark"]
CMD ["run"]
