# Each target first installs what it lacks: uv and servers into .tools/, libraries into .venv/.

TOOLS := $(CURDIR)/.tools
export PATH := $(PATH):$(TOOLS)/uv/bin:$(TOOLS)/valkey-server/bin:$(TOOLS)/seaweedfs/bin
# `env` makes the look-up use the PATH above, which macOS's make would otherwise ignore.
UV := env uv run --locked

.PHONY: run test lint bench openapi uv server test-tools

run: uv server
	@$(UV) --no-dev python -m compileall -q service
	$(UV) --no-dev clustering-service serve $(ARGS)

test: uv server test-tools
	@$(UV) python -m compileall -q service
	$(UV) pytest -n 3 --dist loadfile $(ARGS)

lint: uv
	$(UV) ruff check .
	$(UV) ruff format --check .
	$(UV) mypy
	$(UV) lint-imports

bench: uv server
	$(UV) --group bench python -m benchmarks $(ARGS)

openapi: uv
	$(UV) clustering-service openapi > openapi/openapi.json

uv server test-tools:
	@scripts/install.sh $@
