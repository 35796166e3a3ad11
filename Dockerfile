# `finetide up` in a container. docs/deployment.md says how to run it, and what is tested.
FROM python:3.11-slim-bookworm

# All state lies in this user's home: the workspace, and the base models from the hub.
RUN useradd --uid 10001 --create-home --home-dir /home/finetide finetide

# PyTorch's build for CPUs is 2.7 GB smaller. For a GPU, name another, such as cu130.
ARG UV_TORCH_BACKEND=cpu
ARG UV_NO_CACHE=1

ENV VIRTUAL_ENV=/opt/finetide
ENV PATH=/opt/finetide/bin:$PATH
RUN python3 -m venv /opt/finetide && pip install --no-cache-dir "uv<1"

# The libraries come first, so that a change of the code does not install them again.
WORKDIR /usr/src/finetide
COPY pyproject.toml constraints.txt ./
RUN uv pip install --constraint constraints.txt --requirements pyproject.toml \
    --extra postgres --extra llm
COPY . .
RUN uv pip install --no-deps .

USER finetide
ENV HOME=/home/finetide
# Python compiles only the files that it loads, and this user cannot write beside them.
ENV PYTHONPYCACHEPREFIX=/home/finetide/.cache/python
ENV PYTHONUNBUFFERED=1
VOLUME /home/finetide
WORKDIR /project

# Prefect, and a model's server.
EXPOSE 4200 8000
# It is ready once Prefect answers and reaches its database.
HEALTHCHECK --interval=30s --timeout=10s --start-period=180s \
    CMD ["python", "-c", "import httpx; httpx.get('http://127.0.0.1:4200/api/ready', trust_env=False).raise_for_status()"]
ENTRYPOINT ["finetide"]
CMD ["up", "--host", "0.0.0.0", "--port", "4200"]
