# Tests mostly wait on their servers, so more of them run at once than a small machine has cores.
TEST_THREADS ?= 4
SOAK ?= 30m
FUZZ_SECONDS ?= 600

# The readers' targets build the daemon, unless WALCACHE names one.
build = $(if $(WALCACHE),,scripts/install compiler && cargo build --locked $1)
debug_daemon = WALCACHE=$(abspath $(or $(WALCACHE),target/debug/walcache))
release_daemon = WALCACHE=$(abspath $(or $(WALCACHE),target/release/walcache))

.PHONY: help demo demo-django test test-rust test-python test-node test-features test-upgrade test-matrix soak fuzz lint
.PHONY: test-clients bench bench-proxy bench-python bench-node bench-overload bench-apps dist

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' Makefile

demo: ## Show walcache working, on throwaway servers; KEEP=1 leaves them up
	@scripts/install compiler postgres redis
	cargo run --release --locked -- demo $(if $(KEEP),--keep)

demo-django: ## Run a small Django shop on throwaway servers
	@scripts/install postgres redis
	$(call build,--release)
	$(release_daemon) scripts/python demo

test: test-rust ## Test the daemon and every reader
	@scripts/install openssl python node
	@$(MAKE) --no-print-directory --jobs=2 WALCACHE=target/debug/walcache test-python test-node

test-rust: ## Test the daemon and the Rust reader; TEST=name runs the tests that match
	@scripts/install compiler postgres redis pgbouncer python-redis
	cargo test --locked --no-fail-fast -- --test-threads=$(TEST_THREADS) $(TEST)

test-python: ## Test the Python reader and Django; TEST as above
	@scripts/install postgres redis pgbouncer openssl
	$(call build)
	$(debug_daemon) scripts/python test $(if $(TEST),-k '$(TEST)')

test-node: ## Test the Node reader
	@scripts/install postgres redis pgbouncer openssl node
	$(call build)
	cd clients/node && npm ci && $(debug_daemon) npm test

test-clients: ## Test the proxy with drivers for Java, Ruby, PHP and Go, from Debian's packages
	@scripts/install postgres redis python jdbc rails pdo pgx
	cargo test --locked --test it proxy::clients:: -- --ignored --nocapture

test-features: ## Run an application outside the checkout with each set of the crate's features
	@scripts/install compiler postgres redis
	cargo test --locked --test it installed:: -- --ignored

test-upgrade: ## Test an upgrade from the last release and a rollback, which it builds from git's history
	@scripts/install compiler postgres redis
	baseline=$$(scripts/build-baseline) && BASELINE=$$baseline cargo test --locked --test it beside_release:: -- --ignored

test-matrix: ## Run the Rust tests on Postgres 14 to 18, Redis 7 and 8, and Valkey
	@scripts/install compiler pgbouncer python-redis
	@scripts/test-matrix --test-threads=$(TEST_THREADS) $(TEST)

soak: ## Run the fault test for SOAK (30m)
	@scripts/install compiler postgres redis
	WALCACHE_SOAK=$(SOAK) cargo test --release --test it chaos::soak -- --ignored --nocapture

fuzz: ## Fuzz each parser for FUZZ_SECONDS (600)
	@scripts/fuzz $(FUZZ_SECONDS)

lint: ## Check formatting, lints, types, documentation, scripts and deployment files
	@scripts/lint

bench: ## Measure the daemon and the Rust reader; BENCH=--help lists the options
	@scripts/install compiler postgres redis
	cargo bench --locked --bench compare -- $(BENCH)

bench-proxy: ## Measure the proxy beside Postgres, PgBouncer and Pgpool; BENCH as above
	@scripts/install postgres redis pgbouncer pgpool
	$(call build,--release)
	$(release_daemon) scripts/python bench-proxy $(BENCH)

bench-python: ## Measure Django beside django-cacheops; BENCH as above
	@scripts/install postgres redis
	$(call build,--release)
	$(release_daemon) scripts/python bench $(BENCH)

bench-node: ## Measure the Node reader beside plain Redis and pg; BENCH as above
	@scripts/install postgres redis node
	$(call build,--release)
	cd clients/node && npm ci && $(release_daemon) npm run --silent bench -- $(BENCH)

bench-overload: ## Measure each reader and the proxy under overload, a crawler and a million reads; BENCH as above
	@scripts/install postgres redis node
	$(call build,--release)
	cd clients/node && npm ci && npm run --silent build
	$(release_daemon) scripts/python bench-overload $(BENCH)

bench-apps: ## Measure django-oscar, Redmine, Drizzle and sysbench beside other caches, on Debian; BENCH as above
	@scripts/install postgres redis pgpool python node redmine sysbench
	$(call build,--release)
	cd clients/node && npm ci && npm run --silent build
	cd benches/apps/forum && rm -rf node_modules/walcache && npm install --no-package-lock --install-links
	$(release_daemon) scripts/python bench-apps $(BENCH)

dist: ## Build the binary's archive and wheel and the readers' packages into dist/; PROFILE=dev is quicker
	@scripts/dist
