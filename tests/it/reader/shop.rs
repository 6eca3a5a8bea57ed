//! The example service, over HTTP.

#[allow(dead_code, reason = "the test stands in for `main`")]
#[path = "../../../examples/shop.rs"]
mod example;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;

struct Response {
    status: u16,
    cookie: String,
    body: Value,
}

async fn send(port: u16, request: &str, cookie: &str, body: &str) -> Response {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    let headers =
        format!("Cookie: {cookie}\r\nContent-Type: application/json\r\nContent-Length: {}", body.len());
    stream.write_all(format!("{request} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes()).await.unwrap();
    let mut response = String::new();
    in_time("the shop answers", stream.read_to_string(&mut response)).await.unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    let cookie = head.lines().find_map(|line| line.strip_prefix("set-cookie: ")?.split(';').next());
    Response {
        status: head.split(' ').nth(1).unwrap().parse().unwrap(),
        cookie: cookie.unwrap_or_default().to_owned(),
        body: serde_json::from_str(body).unwrap_or_default(),
    }
}

#[tokio::test]
async fn it_reads_looks_up_and_shows_a_writer_their_own_write() {
    let rig = Rig::new().await;
    rig.pg.sql(include_str!("../../../sql/shop.sql")).await;
    let config =
        Config::new().table("customers", "lookups = ['email']").table("orders", "lists = ['customer_id']");
    let daemon = rig.start(steady(config)).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let service = example::service(&rig.pg.url, &rig.redis.url).await.unwrap();
    tokio::spawn(axum::serve(listener, service).into_future());
    let get = async |path: &str, cookie: &str| send(port, &format!("GET {path}"), cookie, "").await;
    let customer = |id: i64| json!({ "id": id, "email": format!("customer{id}@example.com"), "name": format!("Customer {id}"), "tier": "standard" });

    assert_eq!(get("/customers/42", "").await.body, customer(42));
    assert_eq!(get("/customers?ids=3,0,1", "").await.body, json!([customer(3), null, customer(1)]));
    assert_eq!(get("/customers/by-email/customer7@example.com", "").await.body, customer(7));
    for (path, status) in
        [("/customers/0", 404), ("/customers?ids=1,x", 400), ("/customers/by-email/%00", 400)]
    {
        assert_eq!(get(path, "").await.status, status, "{path}");
    }

    let placed = json!({ "id": 42, "status": "placed" });
    assert_eq!(get("/customers/168/orders", "").await.body, json!([placed]));
    rig.pg.sql("insert into orders (customer_id, status) values (168, 'paid')").await;
    rig.settle().await;
    assert_eq!(
        get("/customers/168/orders", "").await.body,
        json!([{ "id": 5001, "status": "paid" }, placed])
    );
    assert_eq!(get("/orders/totals", "").await.body[0], json!({ "status": "paid", "orders": 1668 }));

    until("the row is cached", || async {
        get("/customers/42", "").await;
        rig.raw("customers:42").await.is_some()
    })
    .await;
    daemon.kill();
    let rename = r#"{"name": "Renamed"}"#;
    assert_eq!(send(port, "PATCH /customers/0", "", rename).await.status, 404);
    let written = send(port, "PATCH /customers/42", "", rename).await;
    assert_eq!(written.status, 204);
    let cookies = format!("theme=dark; {}", written.cookie);
    assert_eq!(get("/customers/42", &cookies).await.body["name"], "Renamed");
    for stranger in ["", "walcache=garbled"] {
        until_eq(customer(42), || async { get("/customers/42", stranger).await.body }).await;
    }
}
