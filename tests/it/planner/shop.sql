create extension citext;
create extension pgcrypto;
create extension pg_trgm;
create type role as enum ('user', 'admin');
create type visit as (day date, note text);
create domain day as date;
create domain positive as int check (value > 0);

create table customers (id int primary key, email text unique, name varchar(20), password text, role role);
create table orders (id int primary key, customer_id bigint, status varchar(10), total numeric, placed timestamptz, paid bool);
create table lines (order_id int, n int, product_id int, primary key (order_id, n));
create table products (id int primary key, name text, tags text[], data jsonb);
create table notes (id uuid primary key, author int, topic int);
create table sessions (key text primary key, data text);
create table events (id int, day day, primary key (id, day)) partition by range (day);
create table events_rest partition of events default;
create table odd (
    id positive primary key, code char(3), ci citext, nd text collate caseless, twice int generated always as (id * 2) stored,
    class regclass, days date[], span tstzrange, opens time, zoned timetz, visit visit);
create table guarded (id int primary key);
alter table guarded enable row level security;
create table replaced (id int primary key);
create table listed (id int primary key);
create table rates (id int primary key, percent int);
create schema other;
create table other.orders (id int primary key);

create view open_orders as select id, customer_id, total from orders where status = 'open';
create view big_orders as with orders as (select * from open_orders where total > 100) select * from orders;
create view renamed (buyer, id) as select customer_id, id from open_orders;
create view latest as select * from orders order by id desc limit 10;
create view spent as select customer_id, sum(total) from orders group by 1;
create view new_year as select id from orders where placed = '2020-01-02';
create view due as select id from orders where placed < now();
create view due_by_text as select id from orders where placed < 'now'::text::timestamptz;
create view taxed as select total * percent as tax from orders, rates;
create view known_customers as select id from customers where password = 'hunter2';
create view customer_names as select id, name from customers;
create materialized view totals as select sum(total) from orders;

create function twice(int) returns int immutable language sql as 'select $1 * 2';
create function rate(int) returns int stable language sql as 'select percent from rates';
create function late(orders) returns bool language sql as 'select $1.placed < now()';
create function abs(text) returns int language sql as 'select (random() * 9)::int';
create function chance(int, int) returns bool language sql as 'select random() > 0.5';
create operator >>> (function = chance, leftarg = int, rightarg = int);
create function jitter(int, int) returns int language sql as 'select (random() * 9)::int';
create aggregate shaky(int) (sfunc = jitter, stype = int);
create function past(t timestamptz default now()) returns bool immutable language sql as 'select $1 > ''2020-01-01Z''';
create function checked(positive) returns int immutable language sql as 'select 1';
