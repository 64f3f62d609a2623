# Each target installs what it lacks (scripts/install-deps.sh), then calls CMake.
# JOBS=N sets the parallelism, and CMAKE_FLAGS goes to CMake's configure step.

JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
FUZZ_SECONDS ?= 600

INSTALL := scripts/install-deps.sh
CTEST := ctest --parallel $(JOBS) --output-on-failure --no-tests=error --test-dir
# A first build leaves the tests out, since they need more packages.
NO_TESTS = $(if $(wildcard build/CMakeCache.txt),,-DVRAMPOOL_TESTS=OFF)
# Tests abort on a broken invariant. What is timed runs as the packages do.
CHECKS = ON
bench bench-sharing gpu-kit: CHECKS = OFF
FOR_TESTS = -DVRAMPOOL_TESTS=ON -DVRAMPOOL_CHECKS=$(CHECKS)

.PHONY: build demo build-tests venv test bench gpu-kit asan ubsan tsan fuzz lint format clean help
.PHONY: bench-sharing package deb wheel test-guest test-pip test-gpu-kit dashboard
.PHONY: test-environments test-old-root test-torch test-torch-matrix test-upstream test-models test-third-party
.NOTPARALLEL:

build: ## The daemon, the command, the library and the simulation, in build/
	@$(INSTALL) build
	cmake --preset default --log-level=WARNING $(NO_TESTS) -DVRAMPOOL_CHECKS=OFF $(CMAKE_FLAGS)
	cmake --build build --parallel $(JOBS)

# A build of its own, of just what it needs with the files joined and no optimisation, is much quicker.
demo: ## Four jobs fail in fixed shares of a small pool, then take turns; an idle notebook gives way
	@$(INSTALL) build
	cmake --preset demo --log-level=WARNING $(CMAKE_FLAGS)
	cmake --build build-demo --parallel $(JOBS) --target demo
	@scripts/demo.sh build-demo

build-tests: .venv/installed
	@$(INSTALL) build test
	cmake --preset default --log-level=WARNING $(FOR_TESTS) $(CMAKE_FLAGS)
	cmake --build build --parallel $(JOBS)

venv: .venv/installed build ## .venv, with the Python package and PyTorch's CUDA 13 build

# The package is used in place, with the programs and libraries in build/.
.venv/installed: pyproject.toml libclient/python/vrampool.pth
	@$(INSTALL) python
	python3 -m venv .venv
	.venv/bin/pip install --quiet --disable-pip-version-check --no-compile \
	  --config-settings wheel.cmake=false --editable '.[test]'
	cp libclient/python/vrampool.pth .venv/lib/python*/site-packages/
	touch $@

test: build-tests ## Every test; none needs a GPU
	$(CTEST) build

bench: build-tests ## vrampool beside PyTorch's allocator; TRACES=FOLDER, CHARTS=FOLDER, ONLY=PART, SEEDS=N
	cmake --build build --parallel $(JOBS) --target benchmarks torch_extension
	.venv/bin/python tests/bench/bench.py $(if $(TRACES),--traces "$(TRACES)") \
	  $(if $(CHARTS),--charts "$(CHARTS)") $(if $(ONLY),--only $(ONLY)) \
	  $(if $(SEEDS),--seeds $(SEEDS))

bench-sharing: build-tests ## Jobs on one GPU: together, one by one and in turns; FLAGS=--help
	cmake --build build --parallel $(JOBS) --target bench_replayer
	.venv/bin/python tests/bench/sharing.py $(FLAGS)

gpu-kit: ## dist/gpu-kit, which runs the tests on a machine with a GPU
	@$(INSTALL) build test kit
	cmake --preset default --log-level=WARNING $(FOR_TESTS) $(CMAKE_FLAGS)
	cmake --build build --parallel $(JOBS)
	scripts/make-gpu-kit.sh

test-gpu-kit: gpu-kit .venv/installed ## Rehearse every check of the kit without a GPU
	PYTHON=.venv/bin/python PYTHONPYCACHEPREFIX="$(CURDIR)/build/pycache" \
	  VRAMPOOL_CACHE_DIR=build/adapters dist/gpu-kit/run --simulated --report build/gpu-kit-report

asan ubsan tsan: ## The C++ tests under that sanitizer, in build-asan and so on
	@$(INSTALL) build test
	cmake --preset $@ --log-level=WARNING $(CMAKE_FLAGS)
	cmake --build build-$@ --parallel $(JOBS)
	$(CTEST) build-$@

fuzz: ## Fuzz each parser for FUZZ_SECONDS, in build-fuzz
	@$(INSTALL) build test fuzz
	cmake --preset fuzz --log-level=WARNING $(CMAKE_FLAGS)
	cmake --build build-fuzz --parallel $(JOBS) --target fuzzers
	tests/fuzz/run build-fuzz $(FUZZ_SECONDS)

package: deb wheel ## The .deb and the wheel, in dist/

deb:
	@$(INSTALL) build package
	rm -rf build-package dist/*.deb
	cmake --preset package --log-level=WARNING $(CMAKE_FLAGS)
	cmake --build build-package --parallel $(JOBS) --target package
	lintian --fail-on error,warning build-package/deb/*.deb
	mkdir -p dist && cp build-package/deb/*.deb dist/

wheel:
	@$(INSTALL) build package
	JOBS=$(JOBS) packaging/make-wheel.sh

test-guest: deb ## The .deb under a real systemd, in QEMU guests of Debian 12 and 11 (needs root)
	@$(INSTALL) test guest
	cmake --preset default --log-level=WARNING $(FOR_TESTS) $(CMAKE_FLAGS)
	cmake --build build --parallel $(JOBS) --target test_client
	tests/guest/run.sh service bookworm 'curl, man-db, needrestart' dist/*.deb build/bin/test_client
	tests/guest/run.sh old_system bullseye bsdutils dist/*.deb

test-environments: package build ## The recipes for Podman, Docker and Slurm, in a guest (needs root)
	@$(INSTALL) guest
	.deps/tools/bin/pip install --quiet --no-deps --upgrade --target build-package/site/wheel dist/*.whl
	tests/guest/run.sh environments bookworm \
	  'crun, docker.io, iproute2, jq, munge, podman, python3, slurm-client, slurmctld, slurmd, uidmap' \
	  dist/*.deb build-package/site/wheel build/sim build/bin/vrampool-sim docs/environments.md \
	  tests/guest/train.py

test-pip: wheel .venv/installed ## The wheel and `pip install git+file://`, away from the checkout
	tests/python/install_test.sh dist/*.whl "git+file://$(CURDIR)"

test-old-root: wheel build ## The wheel on glibc 2.28 with no compiler, for each Python that it is for
	tests/python/old_root_test.sh dist/*.whl

test-torch: wheel build-tests ## The Python tests with the oldest and the newest PyTorch, or TORCH='VERSION...'
	JOBS=$(JOBS) tests/python/torch_test.sh dist/*.whl $(TORCH)

test-torch-matrix: wheel build-tests ## The same with every minor release of PyTorch from 2.6 on (hours)
	JOBS=$(JOBS) tests/python/torch_test.sh dist/*.whl $$(cat packaging/torch-releases.txt)

test-upstream: build-tests ## PyTorch's own tests of its allocator, with and without the pool
	tests/python/upstream_test.sh

test-models: build-tests ## Shared weights with real models from Hugging Face (2 GB of downloads)
	TEST_REAL_MODELS=1 .venv/bin/python -m pytest tests/python/test_models.py

test-third-party: build-tests ## Numba and JAX under the preload, on the simulation (1.3 GB)
	python3 -m venv .deps/third-party
	.deps/third-party/bin/pip install --quiet --disable-pip-version-check \
	  --requirement tests/python/third_party/requirements.txt
	THIRD_PARTY_PYTHON="$(CURDIR)/.deps/third-party/bin/python" \
	  .venv/bin/python -m pytest tests/python/test_preload.py

dashboard: ## Generate the Grafana dashboard
	@$(INSTALL) lint
	.deps/tools/bin/python metrics/grafana/generate.py > metrics/grafana/dashboards/vrampool.json

lint: build-tests ## Check the format and lint all C++, Python and shell code
	@$(INSTALL) lint
	JOBS=$(JOBS) scripts/lint.sh

format: ## Format all C++ and Python code
	@$(INSTALL) lint
	scripts/lint.sh --format

clean: ## Remove what was built; keep .deps and .venv
	rm -rf build build-* dist

help: ## List the targets
	@awk -F ':.*## ' 'NF == 2 { printf "  %-18s %s\n", $$1, $$2 }' Makefile
