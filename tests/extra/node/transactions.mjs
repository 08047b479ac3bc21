// Prints what backwave's functions answered, as JSON. Its argument is the id of a waiting job.
import pg from "pg";

const client = new pg.Client(process.env.DATABASE_URL);
await client.connect();
const call = async (text, ...values) =>
  (await client.query({ text: `SELECT backwave.${text}`, values, rowMode: "array" })).rows[0][0];

await client.query("BEGIN");
await call("add_job($1, $2)", "send-receipt", { order_id: 1 });
await client.query("ROLLBACK");

const answers = {
  object: await call(
    "add_job($1, $2, queue => $3, due_at => $4, priority => $5, tags => $6, cost => $7)",
    "send-receipt", { order_id: 2 }, "mail", new Date(1e12), -3, ["é", 'a"b'], { tokens: 5 },
  ),
  pretty: await call("add_job($1, $2)", "send-receipt", JSON.stringify({ order_id: 3 }, null, 2)),
  signal: await call("send_signal($1, $2, $3)", process.argv[2], "review", { note: "a\nb\0" }),
  refusal: await call("add_job($1, $2)", "send-receipt", "not JSON").catch((error) => error.code),
};
console.log(JSON.stringify(answers));
await client.end();
