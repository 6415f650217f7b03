# Build from the top of the repository: docker build -f deploy/Dockerfile -t inbounds .
FROM python:3.11-slim AS build
ARG EXTRAS=postgres,search,otel
COPY . /source
RUN python -m venv /opt/inbounds \
 && /opt/inbounds/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source[$EXTRAS]"

FROM python:3.11-slim
COPY --from=build /opt/inbounds /opt/inbounds
RUN useradd --system --uid 10001 --home-dir /data inbounds && install -d -o inbounds -m 700 /data
# Nothing is written outside /data and /tmp, so the container can be read-only.
ENV PATH=/opt/inbounds/bin:$PATH INBOUNDS_CONFIG=/etc/inbounds/inbounds.toml HF_HOME=/data/models
USER 10001
VOLUME /data
ENTRYPOINT ["inbounds"]
CMD ["serve", "--http", "0.0.0.0:8700"]
