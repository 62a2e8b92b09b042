# The page and the HTTP API, with the model inside. See docs/deployment.md.
FROM python:3.14-slim

# For a GPU: serve,cuda,tensorrt. Those bring CUDA's libraries, and `docker run --gpus` brings the driver.
ARG EXTRAS=serve
ENV SSD_DEPLOY_CACHE=/opt/ssd-deploy/cache
ENV HF_HUB_CACHE=/opt/ssd-deploy/hub

WORKDIR /opt/ssd-deploy/source
COPY pyproject.toml README.md ./
COPY ssd_deploy ssd_deploy/
COPY export export/
COPY runtime runtime/
COPY training training/
# hadolint ignore=DL3013
RUN pip install --quiet --no-cache-dir ".[${EXTRAS}]"

# The count fetches the backbone and prepares the graphs. Another CPU or a GPU adds its own to the cache.
WORKDIR /opt/ssd-deploy
RUN ssd-deploy count --example && chmod -R a+rX hub && chmod -R a+rwX cache
ENV HF_HUB_OFFLINE=1
ENV HOME=/opt/ssd-deploy/cache

USER 10001:10001
EXPOSE 8000
# On a GPU, the first start builds an engine.
HEALTHCHECK --start-period=15m CMD ["python", "-c", "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["ssd-deploy", "serve", "--host", "0.0.0.0"]
