FROM python:3.14-slim AS base
ENV PATH=/opt/onnxplain/bin:$PATH \
    NUMBA_CACHE_DIR=/var/cache/onnxplain \
    NUMBA_CPU_FEATURES=""

# numba would compile for the builder's own processor, and again at each start on any other.
FROM base AS base-amd64
ENV NUMBA_CPU_NAME=x86-64-v3
FROM base AS base-arm64
ENV NUMBA_CPU_NAME=generic

FROM base-${TARGETARCH} AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY service service
RUN python -m venv --without-pip /opt/onnxplain \
    && /usr/local/bin/pip --python /opt/onnxplain/bin/python install --no-cache-dir '.[postgres]'
RUN onnxplain compile

FROM base-${TARGETARCH}
RUN useradd --uid 10001 --no-create-home onnxplain \
    && install --directory --owner onnxplain --mode 700 /data /keys
COPY --from=build /opt/onnxplain /opt/onnxplain
COPY --from=build /var/cache/onnxplain /var/cache/onnxplain
# Only /data and /tmp need be writable, and /keys for `onnxplain key`.
USER 10001
ENV ONNXPLAIN_HOST=0.0.0.0 \
    ONNXPLAIN_PORT=8000 \
    ONNXPLAIN_DATA_DIR=/data \
    ONNXPLAIN_KEYS_FILE=/keys/keys.json
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client, os; (probe := http.client.HTTPConnection('127.0.0.1', int(os.environ['ONNXPLAIN_PORT']))).request('GET', '/readyz'); raise SystemExit(probe.getresponse().status != 200)"]
ENTRYPOINT ["onnxplain"]
CMD ["serve"]
