// The equivalent of client.py on the TypeScript SDK. If the argument `reason` is `task`, it waits for the task.
const assert = require("node:assert");
const { Client, SUPPORTED_PROTOCOL_VERSIONS } = require("@modelcontextprotocol/client");
const { TasksClientExtension } = require("@modelcontextprotocol/client/ext/tasks");
const { StdioClientTransport } = require("@modelcontextprotocol/client/stdio");

const [version, turns, command, ...args] = process.argv.slice(2);
const tasks = new TasksClientExtension();
const versionOptions = SUPPORTED_PROTOCOL_VERSIONS.includes(version)
  ? { supportedProtocolVersions: [version] }
  : { versionNegotiation: { mode: { pin: version } }, extensions: [tasks] };
const capabilities = { elicitation: { form: {} } };
const client = new Client({ name: "test", version: "1" }, { capabilities, ...versionOptions });
client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: { agreed: true } }));

async function callTool([name, input]) {
  const observed = { progress: false };
  const abortController = new AbortController();
  const params = { name, arguments: input };
  const onprogress = () => {
    observed.progress = true;
    if (input.reason === "hang") input.amount === 0 ? process.exit(0) : abortController.abort();
  };
  try {
    if (input.reason === "task") {
      const { task, result } = await tasks.callTool(params);
      return task ? { task: true, ...(await tasks.waitFor(task.taskId)).result } : result;
    }
    const result = await client.callTool(params, { onprogress, signal: abortController.signal });
    return { ...observed, ...result };
  } catch (error) {
    return { ...observed, failure: String(error) };
  }
}

async function main() {
  await client.connect(new StdioClientTransport({ command, args, env: process.env }));
  assert.equal(client.getNegotiatedProtocolVersion(), version);
  await client.listTools();
  const results = [];
  for (const turn of JSON.parse(turns)) results.push(await Promise.all(turn.map(callTool)));
  await client.close();
  console.log(JSON.stringify(results));
}

main();
