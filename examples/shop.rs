//! A small web service on the sample shop of `sql/shop.sql`.
//!
//! `make demo KEEP=1` leaves servers and a daemon running, and prints their URLs. Then:
//!
//! ```text
//! cargo run --example shop -- POSTGRES_URL REDIS_URL
//!
//! curl localhost:3000/customers/42
//! curl 'localhost:3000/customers?ids=1,2,3'
//! curl localhost:3000/customers/by-email/customer7@example.com
//! curl -c cookies -X PATCH --json '{"name": "Renamed"}' localhost:3000/customers/42
//! curl -b cookies localhost:3000/customers/42
//!
//! curl localhost:3000/customers/168/orders
//! psql POSTGRES_URL -c 'insert into orders (customer_id) values (168)'
//! curl localhost:3000/customers/168/orders
//! curl localhost:3000/orders/totals
//! ```

use std::error::Error;
use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::header::{COOKIE, SET_COOKIE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use walcache::{Cache, Table, Token};

#[derive(Deserialize, Serialize)]
struct Customer {
    id: i64,
    email: String,
    name: String,
    tier: String,
}

#[derive(Deserialize, Serialize)]
struct Order {
    id: i64,
    status: String,
}

struct Shop {
    cache: Cache,
    customers: Table<Customer>,
    orders: Table<Order>,
    /// Writes go to Postgres through any client. None of them has to think of the cache.
    postgres: tokio_postgres::Client,
}

impl Shop {
    /// The customers as this visitor must see them: with their own last write.
    fn customers(&self, headers: &HeaderMap) -> Table<Customer> {
        self.customers.after(token(headers))
    }
}

fn token(headers: &HeaderMap) -> Option<Token> {
    let cookies = headers.get(COOKIE)?.to_str().ok()?;
    cookies.split(';').find_map(|cookie| cookie.trim().strip_prefix("walcache="))?.parse().ok()
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [postgres, redis] = &arguments[..] else { return Err("usage: shop POSTGRES_URL REDIS_URL".into()) };
    let service = service(postgres, redis).await?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    println!("Try: curl {}/customers/42", listener.local_addr()?);
    Ok(axum::serve(listener, service).await?)
}

pub(crate) async fn service(postgres_url: &str, redis_url: &str) -> Result<Router, Box<dyn Error>> {
    let cache = Cache::connect(postgres_url, redis_url).await?;
    let (postgres, connection) = tokio_postgres::connect(postgres_url, tokio_postgres::NoTls).await?;
    tokio::spawn(connection);
    let shop = Shop { customers: cache.table("customers")?, orders: cache.table("orders")?, cache, postgres };
    Ok(Router::new()
        .route("/customers", get(several))
        .route("/customers/{id}", get(one).patch(rename))
        .route("/customers/by-email/{email}", get(by_email))
        .route("/customers/{id}/orders", get(recent_orders))
        .route("/orders/totals", get(totals))
        .with_state(Arc::new(shop)))
}

async fn one(
    State(shop): State<Arc<Shop>>,
    headers: HeaderMap,
    Path(id): Path<i64>,
) -> Result<Json<Customer>, StatusCode> {
    let customer = shop.customers(&headers).get(id).await.map_err(status)?;
    customer.map(Json).ok_or(StatusCode::NOT_FOUND)
}

#[derive(Deserialize)]
struct Batch {
    ids: String,
}

async fn several(
    State(shop): State<Arc<Shop>>,
    headers: HeaderMap,
    Query(batch): Query<Batch>,
) -> Result<Json<Vec<Option<Customer>>>, StatusCode> {
    shop.customers(&headers).get_many(batch.ids.split(',')).await.map(Json).map_err(status)
}

async fn by_email(
    State(shop): State<Arc<Shop>>,
    headers: HeaderMap,
    Path(email): Path<String>,
) -> Result<Json<Customer>, StatusCode> {
    let customer = shop.customers(&headers).get_by("email", email).await.map_err(status)?;
    customer.map(Json).ok_or(StatusCode::NOT_FOUND)
}

/// With `lists = ["customer_id"]` it stays cached until this customer's orders change, whoever changes them.
async fn recent_orders(
    State(shop): State<Arc<Shop>>,
    Path(id): Path<i64>,
) -> Result<Json<Vec<Order>>, StatusCode> {
    shop.orders.list().eq("customer_id", id).desc("placed_at").limit(20).await.map(Json).map_err(status)
}

#[derive(Deserialize, Serialize)]
struct Total {
    status: String,
    orders: i64,
}

/// It stays cached until any order changes.
async fn totals(State(shop): State<Arc<Shop>>) -> Result<Json<Vec<Total>>, StatusCode> {
    let sql = "select status, count(*) as orders from orders group by 1 order by 1";
    shop.cache.query(sql, ()).await.map(Json).map_err(status)
}

#[derive(Deserialize)]
struct Change {
    name: String,
}

async fn rename(
    State(shop): State<Arc<Shop>>,
    Path(id): Path<i64>,
    Json(change): Json<Change>,
) -> Result<impl IntoResponse, StatusCode> {
    let updated =
        shop.postgres.execute("update customers set name = $1 where id = $2", &[&change.name, &id]).await;
    if updated.map_err(internal)? == 0 {
        return Err(StatusCode::NOT_FOUND);
    }
    // Taken after the commit, and kept for the daemon's `max_staleness`: by then every read has the write.
    let token = shop.cache.token().await.map_err(status)?;
    let cookie = format!("walcache={token}; Max-Age=30; Path=/; HttpOnly; SameSite=Lax");
    Ok((StatusCode::NO_CONTENT, [(SET_COOKIE, cookie)]))
}

fn status(error: walcache::Error) -> StatusCode {
    match error {
        walcache::Error::Key(_) => StatusCode::BAD_REQUEST,
        walcache::Error::Overloaded => StatusCode::SERVICE_UNAVAILABLE,
        other => internal(other),
    }
}

fn internal(error: impl Error) -> StatusCode {
    eprintln!("{error}");
    StatusCode::INTERNAL_SERVER_ERROR
}
