//! Every integration test, in one binary. Each test starts servers of its own: see `support`.

mod beside_release;
mod chaos;
mod commands;
mod connections;
mod demo;
mod deploy;
mod failover;
mod faults;
mod fills;
mod hosting;
mod installed;
mod operations;
mod planner;
mod postgres_18;
mod proxy;
mod reader;
#[allow(dead_code, reason = "the demo uses the rest")]
#[path = "../../src/sandbox/mod.rs"]
mod sandbox;
mod stream;
mod support;
