# Debian 12 or later, or an image made from it. The context is the repository's root.
ARG BASE_IMAGE=debian:bookworm-slim


FROM ${BASE_IMAGE} AS proxy
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends nginx \
    && rm -rf /var/lib/apt/lists/*
COPY --chmod=644 docker/nginx.conf /etc/nginx/nginx.conf
USER 65534:65534
EXPOSE 8750
CMD ["nginx", "-e", "stderr", "-p", "/tmp", "-c", "/etc/nginx/nginx.conf"]


FROM ${BASE_IMAGE} AS runtime
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates libjpeg62-turbo python3 \
    && rm -rf /var/lib/apt/lists/*
ENV PATH=/opt/feedline/bin:$PATH


FROM runtime AS build
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        gcc libc6-dev libjpeg-dev python3-dev python3-venv
# For a private package mirror.
ARG PIP_CERT
ARG PIP_INDEX_URL
# `all,video` adds PyAV, whose wheels carry GPL encoders.
ARG EXTRAS=all
COPY LICENSE MANIFEST.in README.md pyproject.toml setup.py /source/
COPY client /source/client
COPY service /source/service
RUN python3 -m venv /opt/feedline && /opt/feedline/bin/pip install --no-cache-dir "/source[${EXTRAS}]"
RUN feedline demo --out /opt/feedline/demo
COPY --chmod=644 docker/healthcheck.py docker/trainer.py /opt/feedline/


# Last, so that it is the default target.
FROM runtime AS server
# A new volume takes the owner of the folder that it covers.
RUN useradd --uid 10001 --user-group --create-home feedline \
    && mkdir /data /pipelines /var/lib/feedline \
    && chown feedline:feedline /var/lib/feedline
COPY --from=build /opt/feedline /opt/feedline
USER 10001:10001
WORKDIR /home/feedline
# pip carries on when the C extension fails to compile; this build must not.
RUN python -c "from feedline_service.hosting.installation import fast_paths; \
path = fast_paths()['cropped_jpeg_decoding']; assert path['enabled'], path['advice']"
ENV FEEDLINE_HOST=0.0.0.0 \
    FEEDLINE_DATA_ROOT=/data:/opt/feedline/demo \
    FEEDLINE_STATE_DIR=/var/lib/feedline \
    PYTHONUNBUFFERED=1
EXPOSE 8750
HEALTHCHECK --interval=5s --timeout=5s --start-period=60s CMD ["python", "/opt/feedline/healthcheck.py"]
CMD ["feedline", "serve", "/opt/feedline/demo/demo.yaml", "/pipelines"]
