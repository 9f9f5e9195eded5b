// New databases on the servers that `.ci/postgres` has started.

import { execFileSync } from "node:child_process";

/** @param {string} url @param {string} statement @returns {string} */
export function sql(url, statement) {
  return execFileSync("psql", ["--no-align", "--tuples-only", "--quiet", url, "--command", statement], { encoding: "utf8" }).trim();
}

let count = 0;

/** Its URLs have no TLS, which is slow in a debug build.
 * @returns {{name: string, direct: string, pooled: string}} */
export function newDatabase() {
  const name = `replicas_${process.pid}_${++count}`;
  sql(process.env.POSTGRES_URL, `CREATE DATABASE ${name}`);
  const at = (server) => new URL(`/${name}?sslmode=disable`, server).href;
  return { name, direct: at(process.env.POSTGRES_URL), pooled: at(process.env.PGBOUNCER_URL) };
}
