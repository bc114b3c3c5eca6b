// The equivalent of server.py on the TypeScript SDK. If the argument `reason` is `task`, the call becomes a task.
const { appendFileSync } = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");
const { McpServer, acceptedContent, inputRequired } = require("@modelcontextprotocol/server");
const { InMemoryTaskStore, TasksExtension } = require("@modelcontextprotocol/server/ext/tasks");
const { serveStdio } = require("@modelcontextprotocol/server/stdio");
const { z } = require("zod");

const inputSchema = z.object({ payment_intent: z.string(), amount: z.number(), reason: z.string() });
const outputSchema = z.object({ id: z.string() });
const Consent = z.object({ agreed: z.boolean() });

serveStdio(() => {
  const store = new InMemoryTaskStore();
  const tasks = new TasksExtension(store, { defaultPollIntervalMs: 20 });
  const server = new McpServer({ name: "stripe", version: "1" }, { extensions: [tasks] });

  server.registerTool("create_refund", { inputSchema, outputSchema }, async ({ payment_intent, reason }, context) => {
    const { inputResponses, _meta, notify, signal } = context.mcpReq;
    if (reason === "ask" && !acceptedContent(inputResponses, "consent", Consent)?.agreed) {
      const consent = inputRequired.elicit({ message: "Refund?", requestedSchema: Consent });
      return inputRequired({ inputRequests: { consent } });
    }
    appendFileSync("effects", `${payment_intent}\n`);
    if (reason === "die") process.exit(1);
    const refund = { id: `re_${payment_intent}` };
    const result = { content: [{ type: "text", text: JSON.stringify(refund) }], structuredContent: refund };
    if (reason === "task") {
      const task = await tasks.create(context);
      sleep(100).then(() => store.handle(task.taskId).complete(result));
      return task;
    }
    await notify({ method: "notifications/progress", params: { progressToken: _meta.progressToken, progress: 1 } });
    await sleep(reason === "hang" ? 600_000 : 100, null, { signal, ref: false });
    return result;
  });

  server.registerTool("add_note", {}, () => {
    appendFileSync("effects", "note\n");
    return { content: [{ type: "text", text: "Noted" }] };
  });
  return server;
});
