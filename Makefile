PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
LAB_PACKAGES := slurm-wlm munge iproute2 procps gcc libc6-dev libslurm-dev libpmix-dev etcd-server nats-server nginx-light squashfs-tools
GUEST_PACKAGES := qemu-system-x86 busybox-static cpio kmod dropbear-bin openssh-client ibverbs-providers ibverbs-utils nftables

.PHONY: demo test lint reference bench faults libraries clean

demo: libraries
	$(BIN)/pdctl launch -f recipes/quickstart.yaml --local

# As root, the tests also build a Slurm cluster. ARGS go to pytest. They often wait, so five run at once on two cores.
# They are handed out one by one in the order of their folders, which has the long ones first.
test: $(VENV)/.dev libraries
	@if [ "$$(id -u)" = 0 ]; then scripts/system-packages $(LAB_PACKAGES) || true; fi
	@if [ "$$(id -u) $$(uname -m)" = "0 x86_64" ]; then scripts/system-packages $(GUEST_PACKAGES) || true; fi
	$(BIN)/pytest --tx '5*popen//python=tests/lab/own-processes $(BIN)/python' --dist load --maxschedchunk 1 $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	@scripts/system-packages shellcheck
	shellcheck .ci/run tests/lab/slurm-lab tests/lab/vm-lab tests/lab/fake-enroot $$(grep -ls '^#!.*bash' scripts/*)

reference: $(VENV)/.local
	$(BIN)/python -m scripts.reference

bench: $(VENV)/.dev libraries
	$(BIN)/python -m bench.speed

faults: $(VENV)/.dev libraries
	@scripts/system-packages $(LAB_PACKAGES) $(GUEST_PACKAGES)
	$(BIN)/python -m bench.faults $(ARGS)

# Mooncake links against libraries that a fresh Debian lacks.
libraries: $(VENV)/.local
	@scripts/system-packages $$($(BIN)/python -c \
		'from launcher.submit.preflight import missing_mooncake_libraries as m; print(*m())')

$(VENV)/.local: pyproject.toml
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || scripts/system-packages python3-venv
	@# Made again with another Python, it would mix the two.
	[ -x $(BIN)/pip ] || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e '.[local]'
	@touch $@

$(VENV)/.dev: $(VENV)/.local
	$(BIN)/pip install -q -e '.[local,dev]'
	@touch $@

clean:
	rm -rf $(VENV) .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache
