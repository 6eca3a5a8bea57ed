"""A forum's API in Node, on Drizzle. Unlike the other applications, it was written for this benchmark."""

from pathlib import Path

import psycopg
from psycopg import sql

from application import Application, Dice, Request, Site
from web import WebServer

HERE = Path(__file__).parent
MEMBERS, BOARDS, TOPICS = 10_000, 50, 30_000


class Forum(Application):
    title = "Drizzle"
    contenders = ("reader", "proxy", "pgpool")
    pace = 8

    def load(self, site: Site) -> None:
        with psycopg.connect(site.database_url) as connection:
            data = sql.SQL((HERE / "data.sql").read_text())
            connection.execute(data.format(members=MEMBERS, boards=BOARDS, topics=TOPICS))

    def server(self, site: Site) -> WebServer:
        environment = {"DATABASE_URL": site.database_url, "REDIS_URL": site.redis_url, "LIBRARY": site.library}
        return WebServer(environment, "node", HERE / "server.mjs")

    def log_in(self, user: int) -> list[Request]:
        return [Request("", f"/login/{user}", user)]

    def read(self, dice: Dice) -> Request:
        kind, path = dice.weighted(
            (60, "topic", f"/topics/{dice.popular(TOPICS)}"),
            (25, "board", f"/boards/{dice.popular(BOARDS)}"),
            (15, "member", f"/members/{dice.popular(MEMBERS)}"),
        )
        return Request(kind, path, dice.user())

    def write(self, dice: Dice) -> list[Request]:
        user, topic, chance = dice.user(), dice.popular(TOPICS), dice.random()
        page = Request("topic", f"/topics/{topic}", user)
        if chance < 0.4:
            # data.sql deals the posts to the topics in turn.
            return [Request("write", f"/likes/{dice.randint(1, 9) * TOPICS + topic - 1}", user, {}), page]
        if chance > 0.9:
            page = Request("board", f"/boards/{dice.popular(BOARDS)}", user)
        return [Request("write", page.path, user, {"text": "Something new"}), page]

    def write_in_sql(self, dice: Dice) -> Request:
        topic = dice.popular(TOPICS)
        update = f"update topics set title = 'Renamed {dice.randrange(10**6)}' where id = {topic}"
        return Request("topic", f"/topics/{topic}", dice.user(), sql=update)
