//! One fault at a time, each at a chosen point. Nearly all end in the same check: `Scene::heals`.

mod daemon;
mod freshness;
mod harm;
mod large_transactions;
mod load;
mod own_bounds;
mod postgres;
mod races;
mod reasons;
mod redis;
mod routine;
mod scene;
mod schema;
mod slot;
mod streaming;
mod unservable;
