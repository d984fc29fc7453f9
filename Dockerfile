# docker build -t sonant .
# docker build -t sonant --build-arg EXTRAS=cuda .
ARG PYTHON=3.12

FROM python:${PYTHON} AS build
ARG EXTRAS=""
WORKDIR /source
COPY . .
RUN python -m venv /opt/sonant \
    && /opt/sonant/bin/pip install --no-cache-dir ".${EXTRAS:+[$EXTRAS]}"

FROM python:${PYTHON}-slim
ARG EXTRAS=""
# Triton compiles a small launcher when it first runs.
RUN case "$EXTRAS" in *cuda*) \
        apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev \
        && rm -r /var/lib/apt/lists/* ;; \
    esac \
    && useradd --uid 1000 --create-home --home-dir /data sonant
COPY --from=build /opt/sonant /opt/sonant
ENV PATH=/opt/sonant/bin:$PATH SONANT_HOME=/data
USER sonant
# Downloaded models, packed weights and stored voices.
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=10m CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["sonant", "serve", "--host", "0.0.0.0"]
