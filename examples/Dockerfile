# Runs an artifact with no compiler. Build it in the repository's root, after `make dist`.
FROM python:3.12-slim
COPY dist/berth_runtime-*.whl /tmp/
RUN pip install --no-cache-dir /tmp/berth_runtime-*.whl
COPY model.berth /
CMD ["berth", "run", "/model.berth"]
