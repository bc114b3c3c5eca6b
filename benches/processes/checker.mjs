// The baseline: the minimum that a Node program must do for `hash` and `check`. It validates nothing.
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import canonicalize from "canonicalize";

const [envelope, journal] = process.argv.slice(2).map((path) => JSON.parse(readFileSync(path, "utf8")));
const hash = createHash("sha256").update(canonicalize(envelope.payload)).digest("hex");

function getDecision() {
  const records = journal.receipts.filter((record) => record.operation_id === envelope.operation_id);
  if (hash !== envelope.payload_hash || records.some((record) => record.payload_hash !== hash)) return "block";
  if (records.some((record) => record.status === "succeeded")) return "reuse-receipt";
  return records.length > 0 ? "reconcile" : "execute";
}

console.log(journal ? JSON.stringify({ decision: getDecision() }) : hash);
