create table members (id serial primary key, name text not null, password_hash text not null);
create table sessions (token text primary key, member_id int not null references members);
create table boards (id serial primary key, name text not null);
create table topics (
    id serial primary key, board_id int not null references boards, author_id int not null references members,
    title text not null
);
create table posts (
    id serial primary key, topic_id int not null references topics, author_id int not null references members,
    body text not null
);
create table likes (post_id int references posts, member_id int references members, primary key (post_id, member_id));

insert into members (name, password_hash) select 'Member ' || n, md5(n::text) from generate_series(1, {members}) n;
insert into sessions select 'session-' || id, id from members;
insert into boards (name) select 'Board ' || n from generate_series(1, {boards}) n;
insert into topics (board_id, author_id, title)
select n % {boards} + 1, n * 7 % {members} + 1, 'Topic ' || n from generate_series(1, {topics}) n;
insert into posts (topic_id, author_id, body)
select n % {topics} + 1, n / 3 % {members} + 1, repeat('What I think of it. ', 10) from generate_series(1, {topics} * 10) n;
insert into likes select id, id * 13 % {members} + 1 from posts where id % 3 > 0;

create index on topics (board_id, id);
create index on posts (topic_id, id);
create index on posts (author_id, id);
