// A forum's API on Drizzle. Every page looks up its session, and most join several tables.

import { createServer } from "node:http";
import { text as readText } from "node:stream/consumers";
import { count, desc, eq } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { integer, pgTable, serial, text } from "drizzle-orm/pg-core";
import pg from "pg";
import { Cache } from "walcache";

const members = pgTable("members", { id: serial(), name: text() });
const sessions = pgTable("sessions", { token: text(), memberId: integer() });
const boards = pgTable("boards", { id: serial(), name: text() });
const topics = pgTable("topics", { id: serial(), boardId: integer(), authorId: integer(), title: text() });
const posts = pgTable("posts", { id: serial(), topicId: integer(), authorId: integer(), body: text() });
const likes = pgTable("likes", { postId: integer(), memberId: integer() });

const { DATABASE_URL, REDIS_URL, LIBRARY, PORT } = process.env;
const pool = new pg.Pool({ connectionString: DATABASE_URL, idleTimeoutMillis: 0 });
const client = LIBRARY === "reader" ? new Cache({ postgres: pool, redis: REDIS_URL }).pool : pool;
const db = drizzle({ client, casing: "snake_case" });

const routes = {
  "GET boards": async (id) => ({
    board: await db.select().from(boards).where(eq(boards.id, id)),
    topics: await db
      .select({
        id: topics.id,
        title: topics.title,
        by: members.name,
        posts: db.$count(posts, eq(posts.topicId, topics.id)),
      })
      .from(topics)
      .innerJoin(members, eq(members.id, topics.authorId))
      .where(eq(topics.boardId, id))
      .orderBy(desc(topics.id))
      .limit(20),
  }),
  "GET topics": async (id) => ({
    topic: await db.select().from(topics).innerJoin(boards, eq(boards.id, topics.boardId)).where(eq(topics.id, id)),
    posts: await db
      .select({ id: posts.id, body: posts.body, by: members.name, likes: count(likes.memberId) })
      .from(posts)
      .innerJoin(members, eq(members.id, posts.authorId))
      .leftJoin(likes, eq(likes.postId, posts.id))
      .where(eq(posts.topicId, id))
      .groupBy(posts.id, members.id)
      .orderBy(desc(posts.id))
      .limit(20),
  }),
  "GET members": async (id) => ({
    member: await db.select().from(members).where(eq(members.id, id)),
    posts: await db
      .select({ id: posts.id, topic: topics.title, board: boards.name })
      .from(posts)
      .innerJoin(topics, eq(topics.id, posts.topicId))
      .innerJoin(boards, eq(boards.id, topics.boardId))
      .where(eq(posts.authorId, id))
      .orderBy(desc(posts.id))
      .limit(10),
  }),
  "POST boards": (boardId, authorId, title) => db.insert(topics).values({ boardId, authorId, title }),
  "POST topics": (topicId, authorId, body) => db.insert(posts).values({ topicId, authorId, body }),
  "POST likes": (postId, memberId) => db.insert(likes).values({ postId, memberId }).onConflictDoNothing(),
};

createServer(async (request, response) => {
  const [, resource, id] = request.url.split("/");
  if (resource === "login") return response.writeHead(200, { "set-cookie": `session=session-${id}` }).end();
  const [me] = await db
    .select({ id: members.id, name: members.name })
    .from(sessions)
    .innerJoin(members, eq(members.id, sessions.memberId))
    .where(eq(sessions.token, /session=([\w-]+)/.exec(request.headers.cookie)[1]));
  const form = new URLSearchParams(await readText(request));
  const page = await routes[`${request.method} ${resource}`](Number(id), me.id, form.get("text"));
  if (request.method === "POST") response.writeHead(302, { location: request.url }).end();
  else response.end(JSON.stringify({ me, ...page }));
}).listen(Number(PORT), "127.0.0.1");
