FROM python:3.12-slim-bookworm AS build
RUN pip install --no-cache-dir uv
ENV UV_PROJECT_ENVIRONMENT=/opt/venv UV_COMPILE_BYTECODE=1 UV_PYTHON_DOWNLOADS=never
WORKDIR /source
# Dependencies first, so that their layer outlives edits to the source.
COPY pyproject.toml uv.lock ./
RUN uv sync --locked --no-dev --no-install-project
COPY README.md ./
COPY openapi openapi
COPY service service
RUN uv sync --locked --no-dev --no-editable

FROM python:3.12-slim-bookworm
# The font draws Chinese, Japanese and Korean names in PNG plots.
RUN apt-get update && apt-get install -y --no-install-recommends fonts-wqy-microhei \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --create-home --uid 10001 clustering \
    && install -d -o clustering /data /kernels
COPY --from=build /opt/venv /opt/venv
# Kernels are compiled for the CPU that runs them, so they live on a volume and not in the image.
ENV PATH=/opt/venv/bin:$PATH CLUSTERING_STORAGE_URL=/data CLUSTERING_KERNEL_CACHE=/kernels
USER 10001
EXPOSE 8000
ENTRYPOINT ["clustering-service"]
CMD ["api", "--host", "0.0.0.0"]
