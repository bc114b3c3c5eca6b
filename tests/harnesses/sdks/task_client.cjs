// The equivalent of client.py on version 1 of the TypeScript SDK. Each call requests an MCP 2025-11-25 task.
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");

const [, turns, command, ...args] = process.argv.slice(2);
const client = new Client({ name: "test", version: "1" });

async function callTool([name, input]) {
  let isTask = false;
  for await (const step of client.experimental.tasks.callToolStream({ name, arguments: input })) {
    isTask ||= step.type === "taskCreated";
    if (step.type === "result") return { task: isTask, ...step.result };
    if (step.type === "error") throw step.error;
  }
}

async function main() {
  await client.connect(new StdioClientTransport({ command, args, env: process.env }));
  await client.listTools();
  const results = [];
  for (const turn of JSON.parse(turns)) results.push(await Promise.all(turn.map(callTool)));
  await client.close();
  console.log(JSON.stringify(results));
}

main();
