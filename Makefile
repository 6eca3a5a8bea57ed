# Tests mostly wait on their servers, so more of them run at once than a small machine has cores.
TEST_THREADS ?= 4
SOAK ?= 30m
FUZZ_SECONDS ?= 600

.PHONY: help dist demo test lint soak bench test-matrix fuzz
.PHONY: demo-django test-python bench-python

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' Makefile

demo: ## Show walcache working, on throwaway servers; KEEP=1 leaves them up
	@scripts/install postgres redis
	cargo run --release --locked -- demo $(if $(KEEP),--keep)

test: ## Run every test; TEST=name runs those that match
	@scripts/install postgres redis pgbouncer python-redis
	cargo test --locked --no-fail-fast -- --test-threads=$(TEST_THREADS) $(TEST)
	@$(MAKE) --no-print-directory test-python

.PHONY: test-node bench-node
test: $(if $(TEST),,test-node)

test-node: ## Run the Node reader's tests; WALCACHE=path names a daemon that is already built
	@scripts/install postgres redis pgbouncer openssl node
	$(if $(WALCACHE),,cargo build --locked)
	cd clients/node && npm ci && npm test

bench-node: ## Measure the Node reader beside plain Redis and pg; BENCH=--help lists the options
	@scripts/install postgres redis node
	$(if $(WALCACHE),,cargo build --release --locked)
	cd clients/node && npm ci && WALCACHE=$(abspath $(or $(WALCACHE),target/release/walcache)) npm run --silent bench -- $(BENCH)

lint: ## Check formatting, lints, documentation, scripts and deployment files
	@scripts/lint

dist: ## Build the binary's archive and wheel and the readers' packages into dist/; PROFILE=dev is quicker
	@scripts/dist

soak: ## Run the fault test for SOAK (30m)
	@scripts/install postgres redis
	WALCACHE_SOAK=$(SOAK) cargo test --release --test it chaos::soak -- --ignored --nocapture

bench: ## Measure walcache beside pg_recvlogical and Debezium; BENCH=--help lists the options
	@scripts/install postgres redis
	cargo bench --locked --bench compare -- $(BENCH)

test-matrix: ## Run the tests on Postgres 14 to 18, Redis 7 and 8, and Valkey
	@scripts/install pgbouncer python-redis
	@scripts/test-matrix --test-threads=$(TEST_THREADS) $(TEST)

fuzz: ## Fuzz each parser for FUZZ_SECONDS (600); needs a nightly toolchain
	@scripts/fuzz $(FUZZ_SECONDS)

demo-django: ## Run a small Django shop on throwaway servers
	@scripts/install postgres redis
	$(if $(WALCACHE),,cargo build --release --locked)
	WALCACHE=$(abspath $(or $(WALCACHE),target/release/walcache)) scripts/python demo

test-python: ## Test the Python reader and Django; WALCACHE names a daemon that is already built
	@scripts/install postgres redis pgbouncer openssl
	$(if $(WALCACHE),,cargo build --locked)
	WALCACHE=$(abspath $(or $(WALCACHE),target/debug/walcache)) scripts/python test $(if $(TEST),-k '$(TEST)')

bench-python: ## Measure Django beside django-cacheops; BENCH=--help lists the options
	@scripts/install postgres redis
	$(if $(WALCACHE),,cargo build --release --locked)
	WALCACHE=$(abspath $(or $(WALCACHE),target/release/walcache)) scripts/python bench $(BENCH)
